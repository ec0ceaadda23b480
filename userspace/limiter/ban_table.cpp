#include "limiter/ban_table.h"

#include <boost/container/static_vector.hpp>

#include "base/mapping.h"

namespace edgelimit {
namespace {

constexpr std::size_t ban_header_bytes = 4096;
constexpr unsigned ipv4_lengths = Address::bits - Address::ipv4_offset;

// The bans in force in a newcomer's slots.
using Rivals = boost::container::static_vector<const Ban*, std::size_t{2} * EL_WAYS>;

// The newest ban of the largest group, if that group has at least two more than the newcomer's.
// So the oldest ban of a group never goes, and two groups cannot take turns to push each other out.
const Ban* newest_of_largest_group(const Rivals& rivals, const Ban& newcomer, auto are_together) {
  const auto size_of = [&](const Ban& member) {
    return std::ranges::count_if(rivals,
                                 [&](const Ban* ban) { return are_together(*ban, member); });
  };
  const auto largest = std::ranges::max_element(
      rivals, {}, [&](const Ban* ban) { return std::pair(size_of(*ban), ban->since); });
  return largest != rivals.end() && size_of(**largest) >= size_of(newcomer) + 2 ? *largest
                                                                                : nullptr;
}

// The slots are a random sample of the table. A rule that fills it gives way to other rules, and
// within a rule a network whose offences fill it gives way to other networks.
const Ban* ban_to_push_out(Rivals rivals, const Ban& newcomer) {
  const auto have_one_rule = [](const Ban& a, const Ban& b) { return a.rule == b.rule; };
  if (const Ban* ban = newest_of_largest_group(rivals, newcomer, have_one_rule)) return ban;
  const auto others =
      std::ranges::remove_if(rivals, [&](const Ban* ban) { return ban->rule != newcomer.rule; });
  rivals.erase(others.begin(), others.end());
  return newest_of_largest_group(rivals, newcomer,
                                 [](const Ban& a, const Ban& b) { return a.origin == b.origin; });
}

}  // namespace

std::size_t BanTable::bytes_for(const el_geometry& geometry) {
  static_assert(sizeof(Header) <= ban_header_bytes);
  return ban_header_bytes + set_count(geometry) * EL_WAYS * (sizeof(std::uint64_t) + sizeof(Ban));
}

BanTable::BanTable(std::span<std::byte> memory, const el_geometry& geometry,
                   std::span<ProcessMutex> locks)
    : geometry_(geometry),
      header_(view_as<Header>(memory)[0]),
      subjects_(view_as<std::uint64_t>(memory.subspan(ban_header_bytes))
                    .first(set_count(geometry) * EL_WAYS)),
      records_(view_as<Ban>(memory.subspan(ban_header_bytes + subjects_.size_bytes()))),
      own_locks_(locks.size() < shard_count() ? shard_count() : 0),
      locks_(own_locks_.empty() ? locks : own_locks_) {}

void BanTable::find(std::uint64_t subject, Ban::Kind kind, WallTime now, std::vector<Ban>& found) {
  if (writes() == 0) return;
  const std::scoped_lock lock(locks_[shard_of(subject)]);
  for (const std::size_t slot : slots_of(subject)) {
    const Ban* ban = subjects_[slot] == subject ? at(slot, now) : nullptr;
    if (ban != nullptr && ban->kind == kind && ban->is_in_force(now)) found.push_back(*ban);
  }
}

void BanTable::find_around(const Address& address, WallTime now, std::vector<Ban>& found) {
  for (unsigned word = 0; word < header_.lengths.size(); ++word) {
    for (std::uint64_t bits = header_.lengths.at(word).load(std::memory_order_relaxed); bits != 0;
         bits &= bits - 1) {
      const unsigned place = 64 * word + static_cast<unsigned>(std::countr_zero(bits)) + 1;
      if (address.is_ipv4() != (place <= ipv4_lengths) || place > ipv4_lengths + Address::bits)
        continue;
      const unsigned length = address.is_ipv4() ? place : place - ipv4_lengths;
      const Network network = Network::around(address, length, length);
      // A tunnel's address has the same network at every length from 48 on.
      if (std::ranges::count(found, network, &Ban::network) != 0) continue;
      const std::ptrdiff_t first = std::ssize(found);
      find(Ban::subject_of(network), Ban::Kind::network, now, found);
      // An IPv6 client could choose an address that hashes like someone else's.
      found.erase(std::remove_if(found.begin() + first, found.end(),
                                 [&](const Ban& ban) { return ban.network != network; }),
                  found.end());
    }
  }
}

std::optional<Ban> BanTable::record_of(const Ban& client, WallTime now) {
  const std::scoped_lock lock(locks_[shard_of(client.subject)]);
  const std::optional<std::size_t> slot = slot_of(client);
  const Ban* ban = slot ? at(*slot, now) : nullptr;
  return ban != nullptr ? std::optional(*ban) : std::nullopt;
}

std::optional<BanTable::Imposed> BanTable::impose(Ban draft, const Rule& rule, WallTime now) {
  const std::scoped_lock lock(locks_[shard_of(draft.subject)]);
  std::optional<std::size_t> slot = slot_of(draft);
  const Ban* earlier = slot ? at(*slot, now) : nullptr;
  if (earlier != nullptr && earlier->is_in_force(now)) return Imposed{*earlier};
  draft.set_term(rule, earlier, now);
  if (!slot) slot = make_room(draft, now);
  if (!slot) return std::nullopt;
  write(*slot, draft);
  return Imposed{draft, true};
}

bool BanTable::merge(const Ban& ban, WallTime now) {
  if (!ban.is_remembered(now)) return false;
  const std::scoped_lock lock(locks_[shard_of(ban.subject)]);
  std::optional<std::size_t> slot = slot_of(ban);
  if (const Ban* own = slot ? at(*slot, now) : nullptr; own != nullptr && own->since >= ban.since) {
    if (own->since == ban.since && own->shared_in != ban.shared_in)
      records_[*slot].shared_in = ban.shared_in;
    return false;
  }
  if (!slot) slot = make_room(ban, now);
  if (slot) write(*slot, ban);
  return slot.has_value();
}

void BanTable::absorb(BanTable& other, WallTime now) {
  std::vector<Ban> all;
  for (std::size_t shard = 0; shard < other.shard_count(); ++shard)
    std::ranges::copy(other.rows(shard, now), std::back_inserter(all));
  std::ranges::sort(all, {}, &Ban::since);
  for (const Ban& ban : all) merge(ban, now);
}

void BanTable::mend_header(WallTime now) {
  const std::size_t size = subjects_.size() / shard_count();
  for (std::size_t shard = 0; shard < shard_count(); ++shard) {
    const std::scoped_lock lock(locks_[shard]);
    for (std::size_t slot = shard * size; slot < (shard + 1) * size; ++slot) {
      const Ban* ban = at(slot, now);
      if (ban == nullptr) continue;
      if (writes() == 0) header_.writes = 1;
      note_prefix_length(*ban);
    }
  }
}

std::vector<Ban> BanTable::rows(std::size_t shard, WallTime now) {
  std::vector<Ban> rows;
  if (writes() == 0) return rows;
  const std::size_t size = subjects_.size() / shard_count();
  const std::scoped_lock lock(locks_[shard]);
  for (std::size_t slot = shard * size; slot < (shard + 1) * size; ++slot) {
    if (const Ban* ban = at(slot, now)) rows.push_back(*ban);
  }
  return rows;
}

TableUsage BanTable::usage(WallTime now) {
  TableUsage usage{.capacity = subjects_.size(),
                   .evictions = lost_.load(std::memory_order_relaxed),
                   .full = std::chrono::abs(now - last_loss_.load()) < 1min};
  for (std::size_t shard = 0; shard < shard_count(); ++shard) usage.used += rows(shard, now).size();
  return usage;
}

bool BanTable::take_unshared_mark(std::size_t shard) {
  // Writing only what is set leaves the file's page clean while nothing happens.
  std::atomic<std::uint8_t>& mark = header_.unshared.at(shard);
  return mark.load(std::memory_order_relaxed) != 0 && mark.exchange(0) != 0;
}

void BanTable::mark_all_unshared() {
  if (writes() == 0) return;
  for (std::size_t shard = 0; shard < shard_count(); ++shard) header_.unshared.at(shard) = 1;
}

std::size_t BanTable::shard_of(std::uint64_t subject) const {
  return el_hash(subject, geometry_.secret) & geometry_.shard_mask;
}

BanTable::Slots BanTable::slots_of(std::uint64_t subject) const {
  const std::uint64_t hash = el_hash(subject, geometry_.secret);
  const std::uint32_t first = el_set_in_shard(&geometry_, hash, 0);
  std::uint32_t second = el_set_in_shard(&geometry_, hash, 1);
  if (second == first) second = (first + 1) % geometry_.sets_per_shard;
  const std::size_t base = shard_of(subject) * geometry_.sets_per_shard;
  // The two sets alternate, so that taking the first free slot fills the emptier one.
  Slots slots{};
  for (std::size_t i = 0; i < slots.size(); ++i)
    slots.at(i) = (base + (i % 2 == 0 ? first : second)) * EL_WAYS + i / 2;
  return slots;
}

// After a loss of power, a subject and its record may be of different ages.
const Ban* BanTable::at(std::size_t slot, WallTime now) const {
  if (subjects_[slot] == 0) return nullptr;
  const Ban& ban = records_[slot];
  return ban.subject == subjects_[slot] && ban.is_remembered(now) ? &ban : nullptr;
}

std::optional<std::size_t> BanTable::slot_of(const Ban& client) const {
  for (const std::size_t slot : slots_of(client.subject)) {
    if (subjects_[slot] == client.subject && records_[slot].has_client_and_rule_of(client))
      return slot;
  }
  return std::nullopt;
}

// What refuses nobody goes first: dry runs, and then the record that is nearest to being forgiven.
std::optional<std::size_t> BanTable::make_room(const Ban& newcomer, WallTime now) {
  Rivals rivals;
  const Ban* leaving = nullptr;
  const auto worth = [](const Ban* ban) { return std::pair(ban->dry_run == 0, ban->forgiven); };
  for (const std::size_t slot : slots_of(newcomer.subject)) {
    const Ban* ban = at(slot, now);
    if (ban == nullptr) return slot;
    if (ban->dry_run == 0 && ban->is_in_force(now)) {
      rivals.push_back(ban);
    } else if (leaving == nullptr || worth(ban) < worth(leaving)) {
      leaving = ban;
    }
  }
  if (newcomer.dry_run != 0) {
    if (leaving != nullptr && leaving->dry_run == 0) leaving = nullptr;
  } else if (leaving == nullptr && newcomer.is_in_force(now)) {
    leaving = ban_to_push_out(rivals, newcomer);
    lost_.fetch_add(1, std::memory_order_relaxed);
    last_loss_ = now;
  }
  if (leaving == nullptr) return std::nullopt;
  return static_cast<std::size_t>(leaving - records_.data());
}

void BanTable::note_prefix_length(const Ban& ban) {
  if (ban.kind != Ban::Kind::network) return;
  const unsigned place = ban.network.address.is_ipv4() && ban.network.length > Address::ipv4_offset
                             ? ban.network.length - Address::ipv4_offset - 1
                             : ban.network.length + ipv4_lengths - 1;
  header_.lengths.at(place / 64) |= std::uint64_t{1} << place % 64;
}

// A process that is killed halfway must not leave one client's name on another's ban.
void BanTable::write(std::size_t slot, const Ban& ban) {
  // The count must never come round to 0, which means that the table is empty.
  if (++header_.writes == 0) ++header_.writes;
  note_prefix_length(ban);
  if (!records_[slot].has_client_and_rule_of(ban)) subjects_[slot] = 0;
  keep_order();
  records_[slot] = ban;
  keep_order();
  subjects_[slot] = ban.subject;
  if (ban.shared_in == 0 && ban.dry_run == 0) header_.unshared.at(shard_of(ban.subject)) = 1;
}

}  // namespace edgelimit
