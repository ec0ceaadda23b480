#include "telemetry/meter.h"

namespace edgelimit {

Activity::Outcomes Totals::by_outcome() const {
  Activity::Outcomes sums{};
  for (const auto& [series, count] : requests)
    sums.at(static_cast<std::size_t>(series.outcome)) += count;
  return sums;
}

void Meter::add(Count count) {
  const std::scoped_lock lock(mutex_);
  ++totals_.counts.at(static_cast<std::size_t>(count));
}

void Meter::bump(Tally& tally, const Rule* rule, const Route* route, std::string_view tier,
                 Outcome outcome) {
  // Tiers can come from tokens, so nothing else bounds their number.
  constexpr std::size_t max_series = 2000;
  const std::uint64_t base = (rule != nullptr ? rule->id : 0) +
                             outcome_names.size() * (route != nullptr ? route->name.hash : 0) +
                             static_cast<std::uint64_t>(outcome);
  const auto key = [&] { return tier.empty() ? base : base ^ TextHash {}(tier); };
  if (tally.size() >= max_series && !tier.empty() && !tally.contains(key())) tier = "(other)";
  auto& [series, count] = tally[key()];
  if (count++ == 0) {
    series = {rule != nullptr ? rule->name : "", route != nullptr ? route->name.text : "",
              printable(tier), outcome};
  }
}

void Meter::count_request(const Plan& plan, const Rule* rule, const Principal* principal,
                          Outcome outcome) {
  const std::scoped_lock lock(mutex_);
  bump(requests_, rule, plan.route, principal != nullptr ? std::string_view(principal->tier) : "",
       outcome);
  ++totals_.exemptions.at(static_cast<std::size_t>(plan.exempt_by));
  for (const Demand& demand : plan.demands) {
    if (demand.outcome() != Outcome::passed)
      bump(trips_, demand.rule, nullptr, {}, demand.outcome());
  }
}

void Meter::count_rejection(std::string_view reason) {
  const std::scoped_lock lock(mutex_);
  ++totals_.rejected_tokens[std::string(reason)];
}

void Meter::observe_latency(Nanos latency, bool delayed) {
  const auto bucket =
      std::ranges::lower_bound(Histogram::bounds, latency) - Histogram::bounds.begin();
  const std::scoped_lock lock(mutex_);
  Histogram& histogram = totals_.latency[delayed ? 1 : 0];
  ++histogram.counts.at(static_cast<std::size_t>(bucket));
  histogram.sum += latency;
}

void Meter::observe_pool_latency(std::string_view pool, Nanos latency, std::uint32_t times) {
  const std::scoped_lock lock(mutex_);
  auto found = pool_latencies_.find(pool);
  if (found == pool_latencies_.end()) found = pool_latencies_.try_emplace(std::string(pool)).first;
  found->second.add(latency, times);
}

void Meter::log(std::string_view line) {
  const std::scoped_lock lock(mutex_);
  if (log_.size() < max_log_bytes) {
    log_ += line;
  } else {
    ++totals_.counts[static_cast<std::size_t>(Count::log_lines_dropped)];
  }
}

void Meter::add_block_event(const Address& address, Nanos left, WallTime now,
                            std::string_view cause) {
  add_event([&](Event& event) {
    event = {};
    event.type = Event::Type::block;
    event.time = now;
    event.address = address;
    event.rule = cause;
    event.wait = left;
  });
}

void Meter::count_traffic(const TrafficTally::Keys& keys, const TrafficTally::Namer& name_for,
                          const TrafficCounts& counts, std::uint32_t times, Instant now) {
  const std::scoped_lock lock(mutex_);
  traffic_.add(keys, name_for, counts, times, now);
}

void Meter::add_to(Traffic& traffic, Instant now) {
  const std::scoped_lock lock(mutex_);
  traffic_.add_to(traffic, now);
}

void Meter::add_to(Totals& totals) {
  const auto add_all = [](auto& sums, const auto& parts) {
    std::ranges::transform(sums, parts, sums.begin(), std::plus{});
  };
  const std::scoped_lock lock(mutex_);
  for (const auto& [key, entry] : requests_) totals.requests[entry.first] += entry.second;
  for (const auto& [key, entry] : trips_) totals.trips[entry.first] += entry.second;
  for (const auto& [reason, count] : totals_.rejected_tokens)
    totals.rejected_tokens[reason] += count;
  add_all(totals.counts, totals_.counts);
  add_all(totals.exemptions, totals_.exemptions);
  for (std::size_t i = 0; i < totals.latency.size(); ++i) {
    add_all(totals.latency.at(i).counts, totals_.latency.at(i).counts);
    totals.latency.at(i).sum += totals_.latency.at(i).sum;
  }
}

void Meter::add_to(Activity& activity) {
  Activity::PoolLatencies taken;
  {
    const std::scoped_lock lock(mutex_);
    for (const auto& [key, entry] : requests_)
      activity.outcomes.at(static_cast<std::size_t>(entry.first.outcome)) += entry.second;
    std::ranges::transform(activity.counts, totals_.counts, activity.counts.begin(), std::plus{});
    taken.swap(pool_latencies_);
  }
  for (const auto& [pool, latencies] : taken) activity.latencies[pool] += latencies;
}

std::uint64_t Meter::read_events(std::uint64_t& cursor, std::vector<Event>& events) {
  const std::scoped_lock lock(mutex_);
  const std::uint64_t oldest = event_count_ - events_.size();
  const std::uint64_t missed = oldest - std::min(cursor, oldest);
  for (cursor += missed; cursor < event_count_; ++cursor)
    events.push_back(events_[cursor % max_events]);
  return missed;
}

void Meter::take_log(std::string& lines) {
  lines.clear();
  const std::scoped_lock lock(mutex_);
  lines.swap(log_);
}

}  // namespace edgelimit
