// The system calls that make sockets. Every socket is non-blocking.
#pragma once

#include <optional>
#include <vector>

#include "base/address.h"
#include "base/fd.h"

namespace edgelimit {

// `count` listeners that share the endpoint's connections. Throws if another process has it.
// Returns none for [::] on a host without IPv6. A unix socket is for its owner and group only.
std::vector<Fd> listen_on(const Endpoint& endpoint, std::size_t count);

struct Accepted {
  Fd fd;                           // not valid on failure, and errno says why
  std::optional<Address> address;  // none on a unix socket
};
Accepted accept_from(int listener);

// Starts to connect. On failure the descriptor is not valid, and errno says why.
Fd connect_to(const Endpoint& endpoint);

// Whether this host has a route and an address from which to reach it. Sends nothing.
bool has_route_to(const Endpoint& endpoint);

// Blocks. Returns nothing if the name does not resolve.
std::vector<Address> resolve(const std::string& host);

}  // namespace edgelimit
