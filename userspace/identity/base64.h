#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace edgelimit {

// Nothing unless the text is base64url.
std::optional<std::string> decode_base64url(std::string_view text);

}  // namespace edgelimit
