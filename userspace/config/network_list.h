#pragma once

#include <vector>

#include "base/address.h"

namespace edgelimit {

// A block list as they are published: a network a line, perhaps with more columns after it, and
// comments that start with # or ;. Throws, naming `file` and the line, on anything else.
std::vector<Network> parse_network_list(std::string_view text, std::string_view file);

}  // namespace edgelimit
