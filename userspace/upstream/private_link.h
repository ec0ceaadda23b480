#pragma once

#include "http/head.h"
#include "upstream/link_pool.h"

namespace edgelimit {

// NTLM and Negotiate sign in a connection, not a request: the upstream then serves whatever comes
// on it as that user. Such a link never goes to the pool. It is kept here, for one client's
// connection alone, and closed with it.
class PrivateLink {
 public:
  // Whether a request with this head must not travel on a pooled link. `from_proxy`: other clients
  // use the same connection to us, so only the steps of one sign-in can share a link.
  bool is_needed_by(const Head& request, bool from_proxy) const;

  // Null if there is none, or it was made for another client or by another configuration.
  std::unique_ptr<Link> take(const Address& client,
                             const std::shared_ptr<const UpstreamSetup>& setup);
  void keep(std::unique_ptr<Link> link, const Address& client,
            const std::shared_ptr<const UpstreamSetup>& setup);
  bool has_link() const { return link_ != nullptr; }

 private:
  std::unique_ptr<Link> link_;
  Address client_;
  std::weak_ptr<const UpstreamSetup> setup_;
};

// Whether the answer asks for the next step of such a sign-in, which must come on the same link.
bool continues_sign_in(const Head& response);

}  // namespace edgelimit
