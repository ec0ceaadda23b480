#pragma once

#include "fleet/fleet.h"

namespace edgelimit {

// One request's dealings with the fleet rules among its demands. Permits are reserved first and
// handed back if the request is not charged in the end, which is how node and fleet rules, and
// counters on different servers, are charged all or nothing.
class FleetClaim {
 public:
  enum class Purpose : std::uint8_t {
    reserve,
    find_refusals,  // it will not be admitted now, but a fleet rule may have a longer wait for it
    explain,        // reserves nothing and remembers nothing
  };

  // Settles a demand as if the fleet had its whole limit left.
  static void assume_room(Demand& demand);

  FleetClaim();
  ~FleetClaim();

  // True if every fleet demand is settled. Otherwise the function that `waker` returns is called
  // within the fleet's timeout, and then `resume` settles them.
  // `overdue`: the request has waited so long for attempts on other nodes that they count as
  // failures. Their node may have been killed.
  bool begin(Fleet& fleet, const Facts& facts, std::span<Demand> demands, Instant now,
             Purpose purpose, bool overdue, const std::function<std::function<void()>()>& waker);
  void resume(std::span<Demand> demands);

  // A rule that fails closed could not be asked.
  bool is_unavailable() const { return unavailable_; }

  // After the decision: hands back what was not charged, and notes what was charged unasked.
  void conclude(std::span<const Demand> demands, Instant now);
  // For a rule that counts only failures: undoes the charge, or makes it final.
  void settle_attempt(std::uint64_t rule_id, bool failed, Instant now);
  void clear();

 private:
  struct Part;
  class Question;

  bool may_ask_though_refused(const Facts& facts, Instant now);
  void settle(std::span<Demand> demands);
  void hand_back(Part& part);

  Fleet::Member* member_ = nullptr;
  std::vector<Part> parts_;
  std::shared_ptr<Question> question_;
  bool refused_ = false;  // whatever Redis says, so no answer is needed
  bool concluded_ = false;
  bool unavailable_ = false;
};

}  // namespace edgelimit
