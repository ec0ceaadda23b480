// When slow transfers are to blame for an upstream's trouble, and which of them are ended.
#include <algorithm>

#include "upstream/slow_clients.h"

namespace edgelimit {
namespace {

constexpr Nanos review_interval = 100ms;
// A request may pass transfers that were sent just before it, while they are still connecting.
constexpr Nanos head_start = 250ms;
// After transfers have ended, the upstream gets this long to answer before more do.
constexpr Nanos recovery_time = 500ms;
// A request that is still overdue would have been reported again by then.
constexpr Nanos report_lifetime = 1200ms;
constexpr Nanos long_stall = 5s;

}  // namespace

std::size_t SlowClients::review(Shedding shedding, Instant now) {
  const std::scoped_lock lock(mutex_);
  if (now < next_review_) return 0;
  // It looks at every transfer, so it is not done often where there are many.
  next_review_ = now + review_interval + static_cast<std::int64_t>(transfers_.size()) * 10us;
  forget_the_past(now);
  harmless_[0] = std::max(harmless_[0], count_sent_before(answered_up_to_.load() - head_start));

  const Evidence found = evidence(shedding, now);
  if (!found.is_late && !restrains_anyone()) return 0;
  std::vector<Candidate> allowed;
  for (const Candidate& candidate : candidates()) {
    Transfer& transfer = *candidate.transfer;
    const bool is_restrained =
        anonymous_uploads_restrained_until_ || restraint_of(transfer.client) != nullptr;
    if (found.allows_ending(candidate)) {
      allowed.push_back(candidate);
    } else if (is_restrained && candidate.rank <= Rank::anonymous_crawling &&
               transfer.direction == Direction::upload) {
      // It would keep a large upload of someone else's waiting.
      end(transfer);
    }
  }
  return end_first_rank(std::move(allowed), now);
}

void SlowClients::forget_the_past(Instant now) {
  if (now - day_began_ > 24h) {
    day_began_ = now;
    harmless_ = {0, harmless_[0]};
  }
  if (stall_ && (stall_->first_sent_at <= answered_up_to_.load() || now - stall_->seen_at > 1min))
    stall_.reset();
  std::erase_if(restraints_, [now](const auto& each) { return each.second.until <= now; });
  if (anonymous_uploads_restrained_until_ <= now) anonymous_uploads_restrained_until_.reset();
  restrains_anyone_ = !restraints_.empty() || anonymous_uploads_restrained_until_;
}

std::size_t SlowClients::count_sent_before(Instant time) const {
  return static_cast<std::size_t>(std::ranges::count_if(
      transfers_, [time](const Transfer& each) { return each.sent_at < time && !each.must_end; }));
}

SlowClients::Evidence SlowClients::evidence(Shedding shedding, Instant now) const {
  Evidence found{.is_late = late_at_ > now - report_lifetime || shedding != Shedding::nobody,
                 .sheds_customers = shedding == Shedding::customers};
  if (!stall_ || stall_->seen_at <= now - report_lifetime ||
      last_ending_ > stall_->seen_at - recovery_time)
    return found;
  const Stall& stall = *stall_;
  // A request or two of a new kind may simply be slow.
  if (!stall.first_known_sent_at && stall.requests < 3) return found;
  found.has_long_stalled = now - stall.began >= long_stall;
  // Transfers that came later are not the cause, unless the first request is slow by itself.
  const Instant onset = found.has_long_stalled
                            ? stall.last_sent_at
                            : stall.first_known_sent_at.value_or(stall.last_sent_at);
  found.blames_transfers = count_sent_before(onset) > harmless();
  found.is_certain = found.blames_transfers && stall.first_known_sent_at && stall.requests > 1;
  found.hits_customer = stall.hits_customer;
  return found;
}

// The kernel takes a download's bytes in large steps, so one that seems to crawl may only be slow.
// That is why downloads need more evidence.
bool SlowClients::Evidence::allows_ending(const Candidate& candidate) const {
  const bool is_upload = candidate.transfer->direction == Direction::upload;
  switch (candidate.rank) {
    case Rank::many_anonymous_uploads:
      return is_late;
    case Rank::anonymous_crawling:
      return blames_transfers || (is_upload && (has_long_stalled || sheds_customers));
    case Rank::many_crawling_of_customer:
      return blames_transfers || (is_upload && has_long_stalled);
    case Rank::other_anonymous:
      return is_certain;
    case Rank::other_of_customer:
      break;
  }
  return is_certain && hits_customer;
}

// A client's transfers are judged together, since those that share a thin line take turns on it.
std::vector<SlowClients::Candidate> SlowClients::candidates() {
  struct Tally {
    std::size_t rated = 0;
    std::uint64_t bytes = 0;
    std::size_t seen = 0;
  };
  std::unordered_map<std::uint64_t, std::array<Tally, 2>> tallies;
  const auto tally_of = [&](const Transfer& transfer) -> Tally& {
    return tallies[transfer.client.key].at(static_cast<std::size_t>(transfer.direction));
  };
  for (const Transfer& transfer : transfers_) {
    if (!transfer.rate || transfer.must_end) continue;
    ++tally_of(transfer).rated;
    tally_of(transfer).bytes += *transfer.rate;
  }
  std::vector<Candidate> all;
  for (Transfer& transfer : transfers_) {
    if (transfer.must_end) continue;
    Tally& tally = tally_of(transfer);
    const std::size_t ordinal = tally.seen++;
    const bool crawls = tally.bytes < crawl_bytes * tally.rated;
    const bool many_crawl = crawls && tally.rated >= many_transfers;
    if (!transfer.client.is_customer) {
      const bool has_too_many = many_crawl || (restraint_of(transfer.client) != nullptr &&
                                               ordinal >= most_for_restrained_client());
      Rank rank = crawls ? Rank::anonymous_crawling : Rank::other_anonymous;
      if (has_too_many && transfer.direction == Direction::upload)
        rank = Rank::many_anonymous_uploads;
      all.push_back({&transfer, rank, ordinal});
    } else if (crawls || ordinal != 0) {
      all.push_back({&transfer,
                     many_crawl ? Rank::many_crawling_of_customer : Rank::other_of_customer,
                     ordinal});
    }
  }
  return all;
}

// Of the last two ranks, only those go that are beyond the number known to be harmless: the newest
// of the clients that have the most.
std::size_t SlowClients::end_first_rank(std::vector<Candidate> candidates, Instant now) {
  if (candidates.empty()) return 0;
  const Rank rank = std::ranges::min(candidates, {}, &Candidate::rank).rank;
  std::erase_if(candidates, [rank](const Candidate& each) { return each.rank != rank; });
  if (rank >= Rank::other_anonymous) {
    const std::size_t open = count_sent_before(Instant::max());
    const std::size_t excess = open - std::min(open, std::max<std::size_t>(harmless(), 1));
    if (excess == 0) return 0;
    std::ranges::sort(candidates, std::greater{}, [](const Candidate& each) {
      return std::pair(each.ordinal, each.transfer->sent_at);
    });
    candidates.resize(std::min(candidates.size(), excess));
  }
  // Whoever waits for a restraint to end and starts again gets a longer one.
  if (last_ending_ < now - 10s) {
    restraint_time_ = last_ending_ > now - 2 * restraint_time_
                          ? std::min(4 * restraint_time_, longest_restraint)
                          : shortest_restraint;
  }
  last_ending_ = now;
  for (const Candidate& candidate : candidates) {
    end(*candidate.transfer);
    restrain(*candidate.transfer, rank, now);
  }
  return candidates.size();
}

void SlowClients::restrain(const Transfer& transfer, Rank rank, Instant now) {
  const Client& client = transfer.client;
  const Instant until = now + restraint_time_;
  // Anonymous clients leave room for customers, whom no restraint on a crowd would cover.
  const bool has_room = restraints_.size() < max_restrained / (client.is_customer ? 1 : 2);
  if (has_room || restraints_.contains(client.key)) {
    Restraint& restraint = restraints_[client.key];
    restraint = {std::max(restraint.direction, transfer.direction), now, until};
  }
  if (client.is_customer) {
    last_customer_ended_ = now;
  } else if (transfer.direction == Direction::upload &&
             (rank != Rank::many_anonymous_uploads || restraints_.size() > few_clients)) {
    anonymous_uploads_restrained_until_ = until;
  }
  restrains_anyone_ = true;
}

}  // namespace edgelimit
