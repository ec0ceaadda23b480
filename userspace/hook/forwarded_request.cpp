#include "hook/forwarded_request.h"

#include "http/message.h"
#include "policy/forwarded.h"

namespace edgelimit {

bool read_forwarded_source(std::string_view forwarded_for, const Policy& policy, Request& request) {
  const std::size_t comma = forwarded_for.rfind(',');
  const std::optional<Address> last = parse_forwarded_entry(forwarded_for.substr(comma + 1));
  if (!last) return false;
  const bool relayed = comma != std::string_view::npos && policy.is_trusted_proxy(*last);
  request.address = relayed ? client_behind(*last, forwarded_for.substr(0, comma), policy) : *last;
  return true;
}

bool read_forwarded_target(std::string_view target, Request& request) {
  const std::optional<Target> parsed =
      target.size() <= max_target_bytes ? Target::parse(target) : std::nullopt;
  if (!parsed) return false;
  request.path = parsed->path;
  if (!parsed->authority.empty()) request.host = parsed->authority;
  return true;
}

}  // namespace edgelimit
