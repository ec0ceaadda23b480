#pragma once

#include "control/ctl/commands.h"

namespace edgelimit::ctl {

// The help of the commands whose names start with `words`, or an overview if there are none.
std::string help_text(std::string_view words);
std::string manual_page();
std::string bash_completion();

}  // namespace edgelimit::ctl
