#include "identity/check_queue.h"

namespace edgelimit {
namespace {

std::size_t units_of(const CheckQueue::Check& check) {
  return check.credential.size() / CheckQueue::unit_bytes + 1;
}

}  // namespace

const CheckQueue::Check* CheckQueue::latest_of(Source source) const {
  const auto found = accounts_.find({source.key, false});
  if (found == accounts_.end()) return nullptr;
  const Account& account = found->second;
  return &(account.queued.empty() ? account.running : account.queued).back();
}

CheckQueue::Checks CheckQueue::add(Check check) {
  const AccountId id{check.source.key, check.renewal};
  const Instant now = check.queued_at;
  const std::size_t units = units_of(check);
  // Everything is allocated before anything is linked in, so a failure leaves no half entry.
  Checks checks;
  checks.push_back(std::move(check));
  decltype(index_) indexed{{checks.front().digest, checks.begin()}};
  if (!accounts_.contains(id)) {
    decltype(ranks_) ranked{Rank{.account = id}};
    accounts_[id].rank = *ranked.begin();
    ranks_.merge(ranked);
  }
  Account& account = account_of(id);
  if (!account.queued.empty() && account.units + units > max_per_source) return checks;

  index_.merge(indexed);
  account.queued.splice(account.queued.end(), checks);
  account.units += units;
  queued_units_ += units;
  rerank(account, now);
  while (queued_units_ > max_queued) {
    Account& heaviest = account_of(ranks_.rbegin()->account);
    drop(heaviest, std::prev(heaviest.queued.end()), checks);
    rerank(heaviest, now);
  }
  return checks;
}

const CheckQueue::Check* CheckQueue::start_next(Instant now) noexcept {
  const auto lightest = ranks_.lower_bound({.has_queue = true});
  if (lightest == ranks_.end()) return nullptr;
  if (running_ >= (lightest->weight <= light_weight ? slots_ : slots_ / 2)) return nullptr;
  Account& account = account_of(lightest->account);
  account.running.splice(account.running.end(), account.queued, account.queued.begin());
  const Check& check = account.running.back();
  queued_units_ -= units_of(check);
  ++running_;
  rerank(account, now);
  return &check;
}

void CheckQueue::finish(const Check& check, bool failed, Instant now) noexcept {
  if (failed) failures_.add(check.source, now);
  Account& account = account_of({check.source.key, check.renewal});
  account.units -= units_of(check);
  account.running.erase(index_.extract(check.digest).mapped());
  --running_;
  rerank(account, now);
}

CheckQueue::Checks CheckQueue::drop_overdue(Instant now, Nanos patience,
                                            Nanos patience_if_light) noexcept {
  Checks dropped;
  // The search visits every account, so it is not repeated for each check that ends.
  if (now < next_overdue_search_) return dropped;
  next_overdue_search_ = now + patience / 16;
  for (auto next = accounts_.begin(); next != accounts_.end();) {
    Account& account = (next++)->second;
    const Instant cutoff =
        now - (account.rank.weight <= light_weight ? patience_if_light : patience);
    const std::size_t before = dropped.size();
    while (!account.queued.empty() && account.queued.front().queued_at < cutoff)
      drop(account, account.queued.begin(), dropped);
    if (dropped.size() != before) rerank(account, now);
  }
  return dropped;
}

void CheckQueue::drop(Account& account, Checks::iterator check, Checks& dropped) noexcept {
  account.units -= units_of(*check);
  queued_units_ -= units_of(*check);
  index_.erase(check->digest);
  dropped.splice(dropped.end(), account.queued, check);
}

void CheckQueue::rerank(Account& account, Instant now) noexcept {
  const AccountId id = account.rank.account;
  auto node = ranks_.extract(account.rank);
  if (account.units == 0) {
    accounts_.erase(id);
    return;
  }
  const auto [source, renewals] = id;
  const bool has_queue = !account.queued.empty();
  account.rank = {has_queue, account.units + (renewals ? 0 : failures_.of(Source{source}, now)),
                  has_queue ? account.queued.front().queued_at : Instant{}, id};
  node.value() = account.rank;
  ranks_.insert(std::move(node));
}

}  // namespace edgelimit
