#include "upstream/private_link.h"

#include "base/text.h"

namespace edgelimit {
namespace {

// Of a comma list of credentials or challenges: the first in a scheme that signs in the connection.
std::string_view connection_scheme_in(std::string_view list) {
  while (!list.empty()) {
    const std::string_view item = trim(take_until(list, ','));
    for (const std::string_view scheme : {"ntlm", "nego", "kerberos"}) {
      if (istarts_with(item, scheme)) return item;
    }
  }
  return {};
}

}  // namespace

bool PrivateLink::is_needed_by(const Head& request, bool from_proxy) const {
  thread_local std::string space;
  return (link_ && !from_proxy) ||
         (request.has(Header::authorization) &&
          !connection_scheme_in(request.joined(Header::authorization, ",", space)).empty());
}

std::unique_ptr<Link> PrivateLink::take(const Address& client,
                                        const std::shared_ptr<const UpstreamSetup>& setup) {
  if (!link_ || client != client_) return nullptr;
  std::unique_ptr<Link> link = std::move(link_);
  return setup_.lock() == setup && link->is_quiet() ? std::move(link) : nullptr;
}

void PrivateLink::keep(std::unique_ptr<Link> link, const Address& client,
                       const std::shared_ptr<const UpstreamSetup>& setup) {
  link_ = std::move(link);
  client_ = client;
  setup_ = setup;
}

bool continues_sign_in(const Head& response) {
  for (std::size_t i = 0; response.status == 401 && i < response.size(); ++i) {
    if (iequals(response[i].name, "WWW-Authenticate") &&
        connection_scheme_in(response[i].value).find(' ') != std::string_view::npos) {
      return true;
    }
  }
  return false;
}

}  // namespace edgelimit
