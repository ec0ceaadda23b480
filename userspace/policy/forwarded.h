#pragma once

#include "policy/policy.h"

namespace edgelimit {

// One entry of X-Forwarded-For, with or without a port, brackets or a zone.
std::optional<Address> parse_forwarded_entry(std::string_view entry);

// The client behind a trusted `peer`: the rightmost entry that is not itself trusted. An entry
// that is no address ends the walk at the last good hop.
Address client_behind(const Address& peer, std::string_view forwarded_for, const Policy& policy);

// The `for` parameters of a Forwarded header (RFC 7239), as a list for `client_behind`.
std::string addresses_in_forwarded(std::string_view header);

}  // namespace edgelimit
