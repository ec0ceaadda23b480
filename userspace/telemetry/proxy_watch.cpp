#include "telemetry/proxy_watch.h"

#include <fmt/format.h>

namespace edgelimit {
namespace {

using Symptom = ProxyWatch::Symptom;

std::string describe(const Address& peer, Symptom symptom, std::string_view header) {
  const std::string who = peer.text();
  switch (symptom) {
    case Symptom::untrusted_forwarding:
      return fmt::format(
          "{} names many clients in {}, and they are all counted as one; if it is your proxy, add "
          "it to clients.trusted_proxies",
          who, header);
    case Symptom::untrusted_proxy_header:
      return fmt::format(
          "{} sends a PROXY header, so its connections fail; if it is your balancer, add it to "
          "clients.trusted_proxies and set shim.proxy_protocol = true",
          who);
    case Symptom::unexpected_proxy_header:
      return fmt::format(
          "the trusted proxy {} sends a PROXY header, so its connections fail; set "
          "shim.proxy_protocol = true",
          who);
    case Symptom::missing_proxy_header:
      return fmt::format(
          "the trusted proxy {} sends no valid PROXY header, so its connections are closed; make "
          "it send one, or set shim.proxy_protocol = false",
          who);
    case Symptom::other_header:
      break;
  }
  return fmt::format(
      "the trusted proxy {0} names clients in {1}, which is not read, so they are all counted as "
      "one; set clients.address_header = \"{1}\"",
      who, header);
}

// Loopback, link-local, and the ranges for private networks and carriers' NAT.
bool is_private(const Address& address) {
  static const std::array networks{
      Network::parse("10.0.0.0/8"),     Network::parse("172.16.0.0/12"),
      Network::parse("192.168.0.0/16"), Network::parse("100.64.0.0/10"),
      Network::parse("169.254.0.0/16"), Network::parse("fc00::/7"),
      Network::parse("fe80::/10")};
  return address.is_loopback() || std::ranges::any_of(networks, [&](const Network& network) {
           return network.overlaps({address});
         });
}

}  // namespace

void ProxyWatch::note(const Address& peer, Symptom symptom, std::string_view header,
                      const Address& client, Instant now) {
  constexpr std::size_t max_records = 1024;
  const bool trusted =
      symptom != Symptom::untrusted_forwarding && symptom != Symptom::untrusted_proxy_header;
  Records& records = trusted || is_private(peer) ? nearby_ : distant_;
  const std::scoped_lock lock(mutex_);
  const auto [found, added] = records.try_emplace({peer, symptom});
  if (records.size() > max_records) {
    // The next record in the map is dropped to make room, unless its peer is known to forward for
    // many.
    const auto next = std::next(found) == records.end() ? records.begin() : std::next(found);
    const bool stays = next->second.until > now && next->second.clients.size() == many_clients;
    records.erase(stays ? found : next);
    if (stays) return;
  }
  Record& record = found->second;
  if (record.until <= now) record = {header, {}, now + memory};
  if (record.clients.size() < many_clients && std::ranges::count(record.clients, client) == 0)
    record.clients.push_back(client);
  if (record.clients.size() < many_clients) return;
  record.until = now + memory;
  if (!trusted && &records == &nearby_) balancers_until_ = record.until;
}

bool ProxyWatch::is_unlisted_balancer(const Address& peer, Instant now) {
  if (now >= balancers_until_.load(std::memory_order_relaxed)) return false;
  const std::scoped_lock lock(mutex_);
  const auto forwards = [&](Symptom symptom) {
    const auto found = nearby_.find({peer, symptom});
    return found != nearby_.end() && found->second.until > now &&
           found->second.clients.size() == many_clients;
  };
  return forwards(Symptom::untrusted_forwarding) || forwards(Symptom::untrusted_proxy_header);
}

std::vector<std::string> ProxyWatch::problems(Instant now) {
  constexpr std::size_t most_of_a_kind = 4;
  std::vector<std::string> problems;
  const std::scoped_lock lock(mutex_);
  for (Records* records : {&nearby_, &distant_}) {
    std::erase_if(*records, [&](const auto& entry) { return entry.second.until <= now; });
    const std::size_t most = problems.size() + most_of_a_kind;
    for (const auto& [key, record] : *records) {
      // Any client may name an address or two, as one behind a company's proxy does.
      const bool certain =
          key.second != Symptom::untrusted_forwarding || record.clients.size() == many_clients;
      if (certain && problems.size() < most)
        problems.push_back(describe(key.first, key.second, record.header));
    }
  }
  return problems;
}

}  // namespace edgelimit
