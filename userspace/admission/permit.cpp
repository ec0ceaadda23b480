#include "admission/permit.h"

#include "base/out_of_memory.h"

namespace edgelimit {

Verdict Permit::charge(const Facts& facts, std::span<Demand> demands, Now now, Spend spend) {
  charged_at_ = now;
  const Verdict verdict = shared_->limiter.decide(facts, demands, now, spend, ticket_);
  for (const Ticket::Hold& attempt :
       std::span(ticket_.attempts).subspan(failure_statuses_.size())) {
    const auto demand = std::ranges::find(demands, attempt.rule_id,
                                          [](const Demand& each) { return each.rule->id; });
    failure_statuses_.push_back(demand->rule->failure_statuses);
  }
  return verdict;
}

FleetReservation& Permit::reservation() {
  if (!reservation_) reservation_ = shared_->fleet->make_reservation();
  return *reservation_;
}

Permit Permit::take_slots() {
  Permit slots(*shared_);
  slots.ticket_.slots.swap(ticket_.slots);
  slots.charged_at_ = charged_at_;
  return slots;
}

void Permit::settle_attempts(unsigned upstream_status, Now now, unsigned grpc_status) {
  const auto is_shown = [&](unsigned status) {
    return status == upstream_status || status == grpc_status;
  };
  for (std::size_t i = 0; i < ticket_.attempts.size(); ++i)
    settle(ticket_.attempts[i], std::ranges::any_of(failure_statuses_.at(i), is_shown), now);
  ticket_.attempts.clear();
  failure_statuses_.clear();
}

// The fleet hears first, because the limiter wakes a request that may ask the fleet again.
void Permit::settle(const Ticket::Hold& attempt, bool failed, Now now) {
  if (reservation_) reservation_->settle_attempt(attempt.rule_id, failed, now.steady);
  shared_->limiter.settle(attempt, failed, now);
}

void Permit::settle_cost(std::uint64_t rule_id, std::int64_t cost, Now now) {
  std::erase_if(ticket_.costs, [&](const Ticket::Hold& hold) {
    if (hold.rule_id == rule_id) replace_charge(hold, cost, now);
    return hold.rule_id == rule_id;
  });
}

void Permit::refund_costs(Now now) {
  for (; !ticket_.costs.empty(); ticket_.costs.pop_back())
    replace_charge(ticket_.costs.back(), 0, now);
}

void Permit::replace_charge(const Ticket::Hold& hold, std::int64_t cost, Now now) {
  shared_->limiter.settle_cost(hold, cost, now);
  if (reservation_)
    unless_out_of_memory([&] { reservation_->settle_cost(hold.rule_id, cost, now.steady); });
}

// About fifty pieces a second, which is smooth and still cheap.
std::size_t Permit::pace_quantum() const {
  if (ticket_.paces.empty()) return 0;
  std::uint64_t quantum = 32 << 10;
  for (const Ticket::Hold& hold : ticket_.paces)
    quantum = std::min(quantum, hold.limit.bytes_per_second / 50);
  return quantum;
}

Nanos Permit::pace(std::size_t bytes, Instant now) {
  Nanos wait{};
  for (const Ticket::Hold& hold : ticket_.paces)
    wait = std::max(wait, shared_->limiter.pace(hold, bytes, now));
  return wait;
}

std::size_t Permit::memory() const {
  return sizeof(Ticket::Hold) * (ticket_.slots.size() + ticket_.attempts.size() +
                                 ticket_.paces.size() + ticket_.costs.size());
}

void Permit::release() {
  for (const Ticket::Hold& slot : ticket_.slots) shared_->limiter.give_back(slot, charged_at_);
  for (const Ticket::Hold& attempt : ticket_.attempts)
    unless_out_of_memory([&] { settle(attempt, true, charged_at_); });
  for (const Ticket::Hold& hold : ticket_.costs) {
    if (hold.is_reserve) shared_->limiter.settle_cost(hold, hold.cost, charged_at_);
  }
  if (reservation_) unless_out_of_memory([&] { reservation_->clear(); });
  ticket_.slots.clear();
  ticket_.attempts.clear();
  ticket_.paces.clear();
  ticket_.costs.clear();
  failure_statuses_.clear();
}

}  // namespace edgelimit
