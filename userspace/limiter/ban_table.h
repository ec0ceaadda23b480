#pragma once

#include <optional>

#include "limiter/ban.h"

namespace edgelimit {

// Bans in one stretch of memory: a header, the subjects, then the records. A subject has 16 slots
// open to it, which its bans under all rules share, so one look finds them all. Safe on any thread.
class BanTable {
 public:
  struct Imposed {
    Ban ban;
    bool is_new = false;
  };

  static std::size_t bytes_for(const el_geometry& geometry);

  // `memory` is zeroed, or is what an earlier table of this geometry left. If other processes use
  // it too, `locks` has a lock for each shard, in shared memory.
  BanTable(std::span<std::byte> memory, const el_geometry& geometry,
           std::span<ProcessMutex> locks = {});

  // Each appends the bans in force: of a principal or key, or of the networks around an address.
  void find(std::uint64_t subject, Ban::Kind kind, WallTime now, std::vector<Ban>& found);
  void find_around(const Address& address, WallTime now, std::vector<Ban>& found);
  // What is remembered of that client under that rule.
  std::optional<Ban> record_of(const Ban& client, WallTime now);

  // Bans the client that `draft` names, unless it is banned already. Nothing if there is no room.
  std::optional<Imposed> impose(Ban draft, const Rule& rule, WallTime now);
  // Keeps a record that was made elsewhere, unless a later one is here. True if it was news.
  bool merge(const Ban& ban, WallTime now);
  // Takes over the records of a table of any size, the oldest first.
  void absorb(BanTable& other, WallTime now);
  // After a loss of power the header may be older than the records, and would hide some of them.
  void mend_header(WallTime now);

  std::size_t shard_count() const { return geometry_.shard_mask + 1; }
  // All that one shard remembers.
  std::vector<Ban> rows(std::size_t shard, WallTime now);
  // `evictions` counts the bans that were pushed out or found no room.
  TableUsage usage(WallTime now);
  // How many records have ever been written, by any process.
  std::uint64_t writes() const { return header_.writes.load(std::memory_order_relaxed); }

  // Whether the shard may have a record that the fleet lacks. Asking clears the mark.
  bool take_unshared_mark(std::size_t shard);
  void mark_all_unshared();

 private:
  struct Header {
    std::atomic<std::uint64_t> writes;
    // A bit for each prefix length that a ban has had: IPv4's 1 to 32, then IPv6's 1 to 128.
    std::array<std::atomic<std::uint64_t>, 3> lengths;
    std::array<std::atomic<std::uint8_t>, max_shards> unshared;
  };
  using Slots = std::array<std::size_t, std::size_t{2} * EL_WAYS>;

  std::size_t shard_of(std::uint64_t subject) const;
  Slots slots_of(std::uint64_t subject) const;

  // These need the shard locked.
  const Ban* at(std::size_t slot, WallTime now) const;
  std::optional<std::size_t> slot_of(const Ban& client) const;
  std::optional<std::size_t> make_room(const Ban& newcomer, WallTime now);
  void note_prefix_length(const Ban& ban);
  void write(std::size_t slot, const Ban& ban);

  el_geometry geometry_;
  Header& header_;
  std::span<std::uint64_t> subjects_;
  std::span<Ban> records_;
  std::vector<ProcessMutex> own_locks_;
  std::span<ProcessMutex> locks_;
  std::atomic<std::uint64_t> lost_{0};
  std::atomic<WallTime> last_loss_{};
};

}  // namespace edgelimit
