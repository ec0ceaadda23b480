#pragma once

#include <algorithm>
#include <array>
#include <boost/unordered/unordered_flat_map.hpp>
#include <cstring>
#include <functional>
#include <vector>

#include "base/address.h"

namespace edgelimit {

// Values by network, found by longest prefix: one hash lookup for each prefix length in use.
template <class Value>
class NetworkMap {
 public:
  void assign(const Network& network, Value value) {
    std::vector<Length>& lengths = lengths_of(network);
    auto length = place_of(network);
    if (length == lengths.end() || length->bits != network.length)
      length = lengths.insert(length, {network.length, 0});
    if (entries_.insert_or_assign(network, std::move(value)).second) ++length->networks;
  }

  void erase(const Network& network) {
    if (entries_.erase(network) == 0) return;
    const auto length = place_of(network);
    if (--length->networks == 0) lengths_of(network).erase(length);
  }

  // Gives memory back if most entries have been erased.
  void shrink() {
    if (entries_.size() < entries_.bucket_count() / 8) entries_.rehash(0);
  }

  // The value of the longest network that holds `address` and satisfies `accept`. An IPv6 network
  // never holds an IPv4 address, not even ::/0.
  template <class Accept>
  const Value* find(const Address& address, Accept accept) const {
    if (entries_.empty()) return nullptr;
    for (const Length& length : lengths_[address.is_ipv4() ? 1 : 0]) {
      const Value* found = find_exactly({address.masked(length.bits), length.bits});
      if (found != nullptr && accept(*found)) return found;
    }
    return nullptr;
  }

  const Value* find_exactly(const Network& network) const {
    const auto found = entries_.find(network);
    return found != entries_.end() ? &found->second : nullptr;
  }

  bool contains(const Address& address) const {
    return find(address, [](const Value&) { return true; }) != nullptr;
  }

  const auto& entries() const { return entries_; }

 private:
  struct Length {
    unsigned bits;
    unsigned networks;  // how many have this length
  };

  // Cheaper than NetworkHash, whose values are part of the policy's version. The map mixes it.
  struct Hash {
    std::size_t operator()(const Network& network) const noexcept {
      std::array<std::uint64_t, 2> halves{};
      std::memcpy(halves.data(), network.address.octets.data(), sizeof(halves));
      const std::uint64_t first = halves[0] * 0x9e3779b97f4a7c15;
      return (first ^ first >> 32) + halves[1] + network.length;
    }
  };

  std::vector<Length>& lengths_of(const Network& network) {
    return lengths_[network.address.is_ipv4() ? 1 : 0];
  }
  auto place_of(const Network& network) {
    return std::ranges::lower_bound(lengths_of(network), network.length, std::greater{},
                                    &Length::bits);
  }

  boost::unordered_flat_map<Network, Value, Hash> entries_;
  std::array<std::vector<Length>, 2> lengths_;  // IPv6, IPv4; longest first
};

}  // namespace edgelimit
