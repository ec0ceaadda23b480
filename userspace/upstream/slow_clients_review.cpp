// When slow transfers are to blame for an upstream's trouble, and which of them are ended.
#include <algorithm>

#include "upstream/slow_clients.h"

namespace edgelimit {
namespace {

constexpr Nanos review_interval = 100ms;
// A request may pass transfers that were sent just before it, while they are still connecting.
constexpr Nanos head_start = 250ms;
// After transfers have ended, the upstream gets this long to answer before it is judged again.
constexpr Nanos recovery_time = 500ms;
// What still holds would have been reported again by then.
constexpr Nanos report_lifetime = 1200ms;
constexpr Nanos long_stall = 5s;
constexpr Nanos hopeless_stall = 10s;
constexpr Nanos probe_interval = 2s;
// If a probe's result has not come by then, it never will.
constexpr Nanos probe_lifetime = 5s;

}  // namespace

bool SlowClients::review(bool sheds_customers, Instant now) {
  const std::scoped_lock lock(mutex_);
  if (now < next_review_) return false;
  // It looks at every transfer, so it is not done often where there are many.
  next_review_ = now + review_interval + static_cast<std::int64_t>(transfers_.size()) * 10us;
  forget_the_past(now);
  const ByDirection<std::size_t> passed =
      count_sent_before(answered_up_to_.load() - head_start, false);
  for (const Direction direction : {Direction::upload, Direction::download})
    harmless_today_[direction] = std::max(harmless_today_[direction], passed[direction]);

  Evidence found = evidence(sheds_customers, now);
  probe_.reset();
  const bool is_turn_wanted = shared_turn_wanted_at_ > now - report_lifetime;
  if (!found.is_late && !sheds_customers && !is_turn_wanted) return false;
  const std::vector<Candidate> all = candidates();
  if (const std::vector<Candidate> chosen = choose(all, found); !chosen.empty()) {
    end_and_restrain(chosen, found.probe && found.probe != Probe::all_answered, now);
    return false;
  }
  if (is_turn_wanted) free_turns(all, now);

  // A probe is sent only if some result of it would end a transfer.
  if (!found.is_late || now < next_probe_) return false;
  found.stuck_servers = nullptr;
  for (const Probe result : {Probe::none_answered, Probe::some_unanswered}) {
    found.probe = result;
    if (choose(all, found).empty()) continue;
    next_probe_ = now + probe_lifetime;
    return true;
  }
  return false;
}

// One unanswered request among answered ones may only have lost a packet.
void SlowClients::on_probe(Probe result, std::vector<const Backend*> silent, Instant now) {
  const std::scoped_lock lock(mutex_);
  stuck_servers_ = std::exchange(silent_servers_, std::move(silent));
  const bool is_in_a_row = std::exchange(probed_at_, now) > now - probe_lifetime;
  std::erase_if(stuck_servers_, [&](const Backend* server) {
    return !is_in_a_row || std::ranges::count(silent_servers_, server) == 0;
  });
  probe_ = result;
  next_probe_ = now + (result == Probe::all_answered ? probe_interval : recovery_time);
}

void SlowClients::forget_the_past(Instant now) {
  if (now - day_began_ > 24h) {
    day_began_ = now;
    harmless_yesterday_ = std::exchange(harmless_today_, {});
  }
  if (stall_ && (stall_->first_sent_at <= answered_up_to_.load() || now - stall_->seen_at > 1min))
    stall_.reset();
  std::erase_if(restraints_, [now](const auto& each) { return each.second.until <= now; });
  std::erase_if(terms_, [now](const auto& each) { return !each.second.is_remembered(now); });
  if (anonymous_uploads_restrained_until_ <= now) anonymous_uploads_restrained_until_.reset();
  restrains_anyone_ = !restraints_.empty() || anonymous_uploads_restrained_until_;
}

SlowClients::ByDirection<std::size_t> SlowClients::count_sent_before(
    Instant time, bool only_paced_by_client) const {
  ByDirection<std::size_t> counts;
  for (const Transfer& each : transfers_) {
    if (each.sent_at < time && !each.must_end && (each.rate || !only_paced_by_client))
      ++counts[each.direction];
  }
  return counts;
}

SlowClients::Evidence SlowClients::evidence(bool sheds_customers, Instant now) const {
  const auto is_news = [&](std::optional<Instant> time) {
    return time > now - report_lifetime && last_ending_ < *time - recovery_time;
  };
  Evidence found{.sheds_customers = sheds_customers,
                 .is_late = is_news(late_at_),
                 .stuck_servers = &stuck_servers_};
  if (found.is_late) found.probe = probe_;
  if (!stall_ || !is_news(stall_->seen_at)) return found;
  const Stall& stall = *stall_;
  found.is_firm_stall = stall.first_known_sent_at || stall.requests >= 3;
  found.is_long_stall = found.is_firm_stall && now - stall.began >= long_stall;
  found.is_hopeless_stall = found.is_firm_stall && now - stall.began >= hopeless_stall;
  found.hits_customer = stall.hits_customer;
  // Transfers that came later, or that wait for the upstream, are the stall's victims. A request of
  // a new kind may be slow by itself, so it does not show when the stall began.
  const ByDirection<std::size_t> before =
      count_sent_before(stall.first_known_sent_at.value_or(stall.last_sent_at), true);
  for (const Direction direction : {Direction::upload, Direction::download})
    found.blames[direction] =
        before[direction] > (found.is_hopeless_stall ? 0 : harmless(direction));
  return found;
}

bool SlowClients::Evidence::allows_ending(const Candidate& candidate) const {
  const Direction direction = candidate.transfer->direction;
  const bool is_upload = direction == Direction::upload;
  const bool is_certain = blames[direction] && probe == Probe::none_answered;
  // A download that seems to crawl may only be slow, as the kernel takes its bytes in large steps.
  const bool is_unproven = blames[direction] && probe == Probe::impossible &&
                           (is_upload || (is_long_stall && candidate.is_one_of_many));
  const bool is_on_stuck_server =
      stuck_servers == nullptr ||
      std::ranges::count(*stuck_servers, candidate.transfer->server) != 0;
  // The harmless number is too high if one process of several is stuck, if a server has gone, or if
  // something else has come to keep threads.
  const bool ends_many = is_certain || (probe == Probe::some_unanswered && is_on_stuck_server) ||
                         (probe == Probe::none_answered && is_long_stall);
  // Some servers answer a probe without having a thread for it.
  const bool ends_crawling =
      is_certain || (is_unproven && is_firm_stall) || (is_upload && is_long_stall);
  switch (candidate.rank) {
    case Rank::anonymous_crawling:
      return ends_crawling || (is_upload && sheds_customers) ||
             (candidate.is_one_of_many && (ends_many || is_unproven));
    case Rank::many_crawling_of_customer:
      return ends_crawling || ends_many;
    case Rank::many_anonymous:
      return ends_many;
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
    std::size_t paced = 0;
    std::uint64_t bytes = 0;
    std::size_t seen = 0;
  };
  std::unordered_map<std::uint64_t, ByDirection<Tally>> tallies;
  for (const Transfer& transfer : transfers_) {
    if (!transfer.rate || transfer.must_end) continue;
    Tally& tally = tallies[transfer.client.key][transfer.direction];
    ++tally.paced;
    tally.bytes += *transfer.rate;
  }
  std::vector<Candidate> all;
  for (Transfer& transfer : transfers_) {
    Tally& tally = tallies[transfer.client.key][transfer.direction];
    const bool crawls = tally.bytes < crawl_bytes * tally.paced;
    const bool many = tally.paced >= many_transfers;
    // One that waits for the upstream is innocent, unless it only waits behind its client's others.
    if (transfer.must_end ||
        (!transfer.rate && !crawls && !many && restraint_of(transfer.client) == nullptr))
      continue;
    const std::size_t ordinal = tally.seen++;
    Rank rank = many ? Rank::many_anonymous : Rank::other_anonymous;
    if (crawls) rank = Rank::anonymous_crawling;
    if (transfer.client.is_customer) {
      if (!crawls && ordinal == 0) continue;
      rank = crawls && many ? Rank::many_crawling_of_customer : Rank::other_of_customer;
    }
    all.push_back({&transfer, rank, many, ordinal});
  }
  return all;
}

void SlowClients::free_turns(const std::vector<Candidate>& all, Instant now) {
  for (const Candidate& each : all) {
    if (each.rank == Rank::anonymous_crawling && each.transfer->direction == Direction::upload)
      end(*each.transfer, now);
  }
}

// Those of the first rank that the evidence reaches. Of the last two ranks, only as many as are
// beyond the harmless number: the newest of the clients that have the most.
std::vector<SlowClients::Candidate> SlowClients::choose(std::vector<Candidate> all,
                                                        const Evidence& found) const {
  std::erase_if(all, [&](const Candidate& each) { return !found.allows_ending(each); });
  if (all.empty()) return all;
  const Rank rank = std::ranges::min(all, {}, &Candidate::rank).rank;
  std::erase_if(all, [rank](const Candidate& each) { return each.rank != rank; });
  if (rank < Rank::other_anonymous) return all;

  std::ranges::sort(all, std::greater{}, [](const Candidate& each) {
    return std::pair(each.ordinal, each.transfer->sent_at);
  });
  ByDirection<std::size_t> left = count_sent_before(Instant::max(), true);
  std::vector<Candidate> chosen;
  for (const Candidate& each : all) {
    const Direction direction = each.transfer->direction;
    if (left[direction] <=
        std::max<std::size_t>(found.is_hopeless_stall ? 0 : harmless(direction), 1))
      continue;
    left[direction] -= each.transfer->rate ? 1 : 0;
    chosen.push_back(each);
  }
  return chosen;
}

// Returns when it ends. What comes within seconds belongs to the same trouble.
Instant SlowClients::Term::renew(Instant now) {
  if (!is_remembered(now)) {
    length = shortest_restraint;
  } else if (now - began > 10s) {
    length = std::min(4 * length, longest_restraint);
  }
  began = now;
  return now + length;
}

void SlowClients::end_and_restrain(const std::vector<Candidate>& chosen, bool lacks_threads,
                                   Instant now) {
  constexpr std::size_t most_logged = 16;
  last_ending_ = now;
  next_probe_ = now + recovery_time;
  restrains_anyone_ = true;
  for (const Candidate& candidate : chosen) {
    Transfer& transfer = *candidate.transfer;
    const Client& client = transfer.client;
    const bool is_upload = transfer.direction == Direction::upload;
    const bool is_new = !restraints_.contains(client.key);
    // Anonymous clients leave room for customers, whom no restraint on a crowd would cover.
    if (!is_new || restraints_.size() < max_restrained / (client.is_customer ? 1 : 2)) {
      Restraint& restraint = restraints_[client.key];
      Term unremembered;
      const bool has_room = terms_.size() < 2 * max_restrained || terms_.contains(client.key);
      restraint = {restraint.covers_all_requests || !is_upload, now,
                   (has_room ? terms_[client.key] : unremembered).renew(now)};
    }
    if (lacks_threads && is_upload && !client.is_customer && restraints_.size() >= crowd)
      anonymous_uploads_restrained_until_ = crowds_term_.renew(now);
    transfer.is_worth_logging = is_new && restraints_.size() <= most_logged;
    end(transfer, now);
  }
}

}  // namespace edgelimit
