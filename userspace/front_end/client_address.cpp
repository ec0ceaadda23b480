#include "front_end/client_address.h"

#include "admission/penalties.h"
#include "policy/forwarded.h"

namespace edgelimit {
namespace {

constexpr std::string_view forwarded_for_name = "X-Forwarded-For";

struct Naming {
  std::string_view header;
  Address client;
};

// `space` holds the list, unless it is `forwarded_for`.
std::string_view list_in(std::string_view header, std::string_view forwarded_for, const Head& head,
                         std::string& space) {
  if (header == forwarded_for_name) return forwarded_for;
  head.joined(header, space);
  if (iequals(header, "Forwarded")) space = addresses_in_forwarded(space);
  return space;
}

// The first of the usual headers whose last entry is the address of someone other than `peer`.
std::optional<Naming> find_naming(const Address& peer, std::string_view forwarded_for,
                                  const Head& head) {
  if (forwarded_for.empty() && !head.has(Header::forwarding)) return std::nullopt;
  std::string space;
  for (const std::string_view header :
       {"X-Forwarded-For", "CF-Connecting-IP", "True-Client-IP", "X-Real-IP", "Forwarded",
        "X-Client-IP", "X-Cluster-Client-IP"}) {
    std::string_view list = list_in(header, forwarded_for, head, space);
    list = list.substr(0, list.find_last_not_of(", ") + 1);
    const auto client = parse_forwarded_entry(list.substr(list.rfind(',') + 1));
    if (client && client != peer) return Naming{header, *client};
  }
  return std::nullopt;
}

}  // namespace

bool reads_forwarded_for(const Policy& policy) {
  const std::string& header = policy.config().clients.address_header;
  return header == forwarded_for_name || iequals(header, forwarded_for_name);
}

Address client_named_by(const Address& proxy, std::string_view forwarded_for, const Head& head,
                        WorkerContext& worker, Instant now) {
  thread_local std::string space;
  const Policy& policy = worker.policy();
  const std::string_view list =
      reads_forwarded_for(policy)
          ? forwarded_for
          : list_in(policy.config().clients.address_header, forwarded_for, head, space);
  if (!list.empty()) return client_behind(proxy, list, policy);
  if (const auto naming = find_naming(proxy, forwarded_for, head)) {
    worker.shared.proxies.note(proxy, ProxyWatch::Symptom::other_header, naming->header,
                               naming->client, now);
  }
  return proxy;
}

bool watch_untrusted_peer(const Address& peer, std::string_view forwarded_for, const Head& head,
                          WorkerContext& worker, Instant now) {
  if (const std::optional<Naming> naming = find_naming(peer, forwarded_for, head)) {
    worker.shared.proxies.note(peer, ProxyWatch::Symptom::untrusted_forwarding, naming->header,
                               naming->client, now);
  }
  return Penalties(worker, worker.policy()).spare_if_balancer(peer, now);
}

}  // namespace edgelimit
