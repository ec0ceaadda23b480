#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <vector>

#include "base/address.h"
#include "base/clock.h"

namespace edgelimit {

// Remembers for a minute the peers that look like proxies which the configuration does not fit, so
// that the operator learns why their clients are counted as one. Safe on any thread.
class ProxyWatch {
 public:
  // A peer forwards for many once it has named this many clients in a minute.
  static constexpr std::size_t many_clients = 4;
  static constexpr Nanos memory = 1min;

  enum class Symptom : std::uint8_t {
    untrusted_forwarding,     // it names clients in `header`, and is not trusted
    untrusted_proxy_header,   // it sends PROXY headers, and is not trusted
    unexpected_proxy_header,  // it is trusted, and shim.proxy_protocol is off
    missing_proxy_header,     // it is trusted, and shim.proxy_protocol is on
    other_header              // it is trusted, and sends `header` but not clients.address_header
  };

  // `header` must be a literal.
  void note(const Address& peer, Symptom symptom, std::string_view header, const Address& client,
            Instant now);

  // Whether a private or loopback peer that is not trusted forwards for many. While no peer does,
  // this takes no lock.
  bool is_unlisted_balancer(const Address& peer, Instant now);

  // One sentence for each of a few peers, with the cure.
  std::vector<std::string> problems(Instant now);

 private:
  struct Record {
    std::string_view header;
    std::vector<Address> clients;
    Instant until;
  };
  using Records = std::map<std::pair<Address, Symptom>, Record>;

  std::mutex mutex_;
  // Trusted and private peers are kept apart from the rest, so that clients who make up headers
  // cannot push the operator's own balancer out.
  Records nearby_;
  Records distant_;
  std::atomic<Instant> balancers_until_{};
};

}  // namespace edgelimit
