// Finds the client that a proxy names in a request's headers.
#pragma once

#include "admission/worker_context.h"
#include "http/head.h"

namespace edgelimit {

// Whether clients.address_header is X-Forwarded-For.
bool reads_forwarded_for(const Policy& policy);

// The client behind the trusted `proxy`, by clients.address_header. `forwarded_for` is the part of
// X-Forwarded-For that came from that proxy.
Address client_named_by(const Address& proxy, std::string_view forwarded_for, const Head& head,
                        WorkerContext& worker, Instant now);

// Notes whom a peer that is not trusted claims to forward for. True if it is a private or loopback
// one that forwards for many, which must not be held or blocked, since that would shut them all
// out.
bool watch_untrusted_peer(const Address& peer, std::string_view forwarded_for, const Head& head,
                          WorkerContext& worker, Instant now);

}  // namespace edgelimit
