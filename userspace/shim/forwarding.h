// How a head changes on its way through the shim.
#pragma once

#include "admission/admission.h"
#include "http/door.h"

namespace edgelimit {

// The only upgrade that is passed on. Any other, such as h2c, could carry uncounted requests.
bool wants_websocket(const Message& request);

// Asked when the head is written, before any of the body has been taken.
inline bool is_sent_in_chunks(const Message& request) {
  return !request.length &&
         (!request.ended || !request.body.empty() || request.head.has(Header::transfer_encoding));
}

// Appends the request's head as the upstream gets it.
void write_upstream_head(const Message& request, const Peer& peer, const Request& asked,
                         const Policy& policy, const Principal* principal, Buffer& out);

// Removes what was meant for us alone from the head of an upstream's response.
void clean_response_head(Head& head);

}  // namespace edgelimit
