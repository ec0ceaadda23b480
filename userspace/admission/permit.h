#pragma once

#include "admission/shared_state.h"

namespace edgelimit {

// What an admitted request holds until it ends: concurrency slots, attempts whose outcome is not
// known yet, charges that its answer may change, and its share of bandwidth. It needs no policy, so
// a long response pins none. Releasing or destroying it gives everything back; once released it can
// serve another request.
class Permit {
 public:
  explicit Permit(SharedState& shared) : shared_(&shared) {}
  Permit(Permit&&) noexcept = default;
  Permit& operator=(Permit&&) = delete;
  ~Permit() { release(); }

  // Asks the limiter, and keeps whatever that charges and may have to take back.
  Verdict charge(const Facts& facts, std::span<Demand> demands, Now now, Spend spend);
  // The request's reservation with the fleet, which must exist.
  FleetReservation& reservation();

  bool has_slots() const { return !ticket_.slots.empty(); }
  // Moves its concurrency slots to a permit of their own.
  Permit take_slots();

  bool has_attempts() const { return !ticket_.attempts.empty(); }
  // Refunds each attempt unless its rule counts the status as a failure. 0 means that the upstream
  // never got the request. A rule may name a gRPC call's status too, or instead.
  void settle_attempts(unsigned upstream_status, Now now, unsigned grpc_status = 0);

  bool has_costs() const { return !ticket_.costs.empty(); }
  // Replaces the reserve under that rule with what the answer says that the request cost.
  void settle_cost(std::uint64_t rule_id, std::int64_t cost, Now now);
  // The upstream failed, or never got the request, so no quota or reserve is charged for it.
  void refund_costs(Now now);

  // The most bytes of a response to book at once. Without bandwidth rules, 0.
  std::size_t pace_quantum() const;
  // Books bytes, and returns how long they must wait.
  Nanos pace(std::size_t bytes, Instant now);

  // The bytes that its charges take.
  std::size_t memory() const;

  // An attempt that has not been settled stays charged, and so does a reserve.
  void release();

 private:
  void settle(const Ticket::Hold& attempt, bool failed, Now now);
  void replace_charge(const Ticket::Hold& hold, std::int64_t cost, Now now);

  SharedState* shared_;
  Ticket ticket_;
  std::vector<std::vector<std::uint16_t>> failure_statuses_;  // of each attempt in the ticket
  std::unique_ptr<FleetReservation> reservation_;             // made when first needed
  Now charged_at_;
};

}  // namespace edgelimit
