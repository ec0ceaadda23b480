#pragma once

#include "admission/decision.h"

namespace edgelimit {

// The access log's status for a client that left before the answer, as in nginx.
constexpr unsigned client_left = 499;

// The HTTP status that tells a client or a hook's caller of the decision.
constexpr unsigned status_of(const Decision& decision) {
  switch (decision.action) {
    case Action::admit:
      break;
    case Action::refuse:
      return 429;
    case Action::deny:
      return 403;
    case Action::malformed:
      return 400;
    case Action::body_too_large:
      return 413;
    case Action::body_unsupported:
      return 415;
    case Action::unknown_host:
      return 421;
    case Action::unknown_path:
      return 404;
    case Action::overloaded:
      return 503;
  }
  return 200;
}

}  // namespace edgelimit
