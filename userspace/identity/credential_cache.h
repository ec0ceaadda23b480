#pragma once

#include <array>
#include <list>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "base/digest.h"

namespace edgelimit {

// A bounded, thread-safe map from the keyed hash of a credential; the least recently used goes
// first.
template <class Value>
class CredentialCache {
 public:
  static constexpr std::size_t capacity = 1 << 17;

  std::optional<Value> find(const Digest& digest) {
    Shard& shard = shard_of(digest);
    const std::scoped_lock lock(shard.mutex);
    const auto found = shard.index.find(digest);
    if (found == shard.index.end()) return std::nullopt;
    shard.entries.splice(shard.entries.begin(), shard.entries, found->second);
    return found->second->second;
  }

  void assign(const Digest& digest, Value value) {
    Shard& shard = shard_of(digest);
    const std::scoped_lock lock(shard.mutex);
    remove(shard, digest);
    if (shard.entries.size() == capacity / shard_count) remove(shard, shard.entries.back().first);
    // It joins the list last, so that a failed allocation leaves no entry without an index.
    Entries entry;
    entry.emplace_front(digest, std::move(value));
    shard.index[digest] = entry.begin();
    shard.entries.splice(shard.entries.begin(), entry);
  }

  void erase(const Digest& digest) {
    Shard& shard = shard_of(digest);
    const std::scoped_lock lock(shard.mutex);
    remove(shard, digest);
  }

 private:
  static constexpr std::size_t shard_count = 64;
  using Entries = std::list<std::pair<Digest, Value>>;

  struct alignas(64) Shard {
    std::mutex mutex;
    Entries entries;
    std::unordered_map<Digest, typename Entries::iterator, DigestHash> index;
  };

  static void remove(Shard& shard, const Digest& digest) {
    if (auto node = shard.index.extract(digest)) shard.entries.erase(node.mapped());
  }

  Shard& shard_of(const Digest& digest) { return shards_[digest.back() % shard_count]; }

  std::array<Shard, shard_count> shards_;
};

}  // namespace edgelimit
