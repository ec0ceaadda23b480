#include "upstream/upstreams.h"

#include <fmt/format.h>

#include "net/socket.h"

namespace edgelimit {

Upstreams::Upstreams(const std::vector<Url>& urls, const Upstreams* earlier) {
  for (const Url& url : urls) {
    std::vector<std::shared_ptr<Backend>> before;
    for (const Group& group :
         earlier != nullptr ? std::span(earlier->groups_) : std::span<const Group>{}) {
      if (group.url == url) before = group.backends;
    }
    std::vector<Address> addresses = resolve(url.host);
    std::ranges::sort(addresses);
    Group& group =
        groups_.emplace_back(Group{url, addresses.empty() ? before : decltype(before){}});
    for (const Address& address : addresses) {
      const auto kept = std::ranges::find(before, address,
                                          [](const auto& each) { return each->endpoint.address; });
      group.backends.push_back(kept != before.end()
                                   ? *kept
                                   : std::make_shared<Backend>(url, Endpoint{address, url.port}));
    }
  }
}

const std::shared_ptr<Backend>& Upstreams::pick(const std::vector<const Backend*>& tried,
                                                Instant now) const {
  const bool single = groups_.size() == 1 && groups_[0].backends.size() == 1;
  static const std::shared_ptr<Backend> none;
  const std::shared_ptr<Backend>* last_resort = &none;
  std::size_t turn = single ? 0 : turn_.fetch_add(1, std::memory_order_relaxed);
  for (std::size_t left = groups_.size(); left > 0; --left, ++turn) {
    const auto& backends = groups_[turn % groups_.size()].backends;
    for (std::size_t i = 0; i < backends.size(); ++i) {
      const auto& backend = backends[(turn / groups_.size() + i) % backends.size()];
      if (std::ranges::count(tried, backend.get()) != 0) continue;
      if (backend->skip_until.load(std::memory_order_relaxed) <= now) return backend;
      if (last_resort == &none) last_resort = &backend;
    }
    // Skipping uses up a turn, so the next in line does not get the load of both.
    if (!single) turn_.fetch_add(1, std::memory_order_relaxed);
  }
  return *last_resort;
}

std::vector<std::string> Upstreams::problems() const {
  std::vector<std::string> problems;
  for (const Group& group : groups_) {
    if (std::ranges::all_of(group.backends,
                            [](const auto& backend) { return backend->down.load(); })) {
      problems.push_back(fmt::format("upstream {} {}", group.url.text,
                                     group.backends.empty() ? "does not resolve" : "is down"));
    }
    for (const auto& backend : group.backends) {
      if (const unsigned timeouts = backend->timeouts; timeouts >= 3) {
        problems.push_back(
            fmt::format("upstream {} at {} has answered none of its last {} requests in time",
                        group.url.text, backend->endpoint.text(), timeouts));
      }
    }
  }
  return problems;
}

}  // namespace edgelimit
