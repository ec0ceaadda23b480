#pragma once

#include "overload/capacity_search.h"
#include "overload/fair_queue.h"
#include "overload/queue_check.h"
#include "overload/regulars.h"
#include "overload/report.h"

namespace edgelimit {

// Keeps the queue for one pool of upstreams on this side, once there is evidence of one. Times and
// answers go in, and places come out: it does no I/O, reads no clock and takes no lock.
class OverloadControl {
 public:
  static constexpr std::size_t max_waiting = 8192;
  // A request that the upstream has not answered by then no longer holds a place.
  static constexpr Nanos max_hold = 30s;

  struct Settings {
    bool acts = true;  // false in a dry run
    Nanos max_wait = 1s;
    std::size_t max_places = 0;  // a ceiling that the operator has set, or 0
  };

  explicit OverloadControl(std::uint64_t secret);
  OverloadControl(const OverloadControl&) = delete;
  OverloadControl& operator=(const OverloadControl&) = delete;

  void configure(const Settings& settings);
  // False while no request need ask for a place.
  bool may_hold() const { return phase_ != Phase::calm || has_ceiling(); }
  // Must come before any call below that is made at a new time, and ten times a second anyway.
  void advance(Now now);

  // Leaves the place granted or waiting. It stops waiting by its `look_at`.
  void ask(Place& place);
  // The upstream has the request's head, and all of it if `whole`; if not, call this again then. It
  // need not have asked.
  void send(Place& place, bool whole);
  // Frees the place, whatever its state. `answered`: the upstream has done the work.
  void release(Place& place, bool answered);
  // For a sent request whose client has left: whether its answer still matters here.
  bool is_worth_awaiting(const Place& place) const;
  // For a request that will get no answer. Returns its usual time, if that can be relied on.
  std::optional<Seconds> note_cancellation(Place& place);

  OverloadPhase phase() const { return phase_; }
  OverloadReport report() const;
  SenderStanding standing_of(const Sender& sender);

 private:
  using Phase = OverloadPhase;

  struct ByLookAt {
    bool operator()(const Place& a, const Place& b) const { return a.look_at < b.look_at; }
  };
  using Places = boost::intrusive::multiset<
      Place, boost::intrusive::member_hook<Place, decltype(Place::by_look_at), &Place::by_look_at>,
      boost::intrusive::compare<ByLookAt>>;

  // overload_control.cpp: one request's way through
  void enter(Place& place);
  void leave(Place& place, bool answered);
  void attach(Place& place);
  bool is_regular(const Sender& sender);
  Seconds longest_wait_for(const Place& place) const;
  bool is_light(const Place& place) const;
  bool is_crowded_out(const Place& place) const;
  bool has_ceiling() const { return settings_.acts && settings_.max_places != 0; }
  bool is_under_ceiling(bool light, std::size_t more = 0) const;
  bool may_take_last_place(const Place& place) const;
  bool has_room() const { return search_.has_room(load()) && is_under_ceiling(false); }
  bool may_pass_limit(const Place& place) const;
  void grant(Place& place);
  void end_wait(Place& place, bool granted);
  void dispatch(Flow* freed = nullptr);
  Place& next_in(PlaceList& line) const;
  void set_counted(Place& place, bool counted, bool answered = false);
  void fill_service(std::optional<Instant> backdated_to = {});
  void learn_from(Place& place);
  void schedule(Place& place, Instant time);
  void look_at(Place& place);
  void look_at_sent(Place& place);

  // long_polls.cpp
  bool would_park(const RequestClass& request_class) const;
  void consider_parking(Place& place);
  void unpark(Place& place);
  void stop_parking_if(const std::function<bool(const RequestClass&)>& is_suspect);

  // phases.cpp
  void decide();
  void watch();
  bool is_to_blame(const Symptoms::Surge& surge) const;
  void steer();
  void conclude_check(QueueCheck::Verdict verdict);
  enum class Cause : std::uint8_t { slowness, surge, ceiling };
  void start_limiting(Cause cause);
  void return_to_calm(bool relearn);
  std::vector<Place*> places_oldest_first();

  Load load() const { return {occupancy_, light_occupancy_, queue_.waiting()}; }

  Settings settings_;
  Now now_;
  Phase phase_ = Phase::calm;
  OverloadReport counts_;

  RequestClasses classes_;
  Regulars regulars_;
  Symptoms symptoms_;
  QueueCheck queue_check_;
  CapacitySearch search_;
  FairQueue queue_;

  Places places_;       // all that are in use and not shed
  PlaceList to_serve_;  // counted but not serving, oldest first
  std::size_t occupancy_ = 0;
  std::size_t light_occupancy_ = 0;
  std::size_t serving_ = 0;

  Instant decided_at_;
  Instant quick_answer_sent_at_;  // of the latest request that was answered at once
  Instant parking_aged_at_;
  Instant trouble_began_;
  Instant last_wait_;
  Instant expects_customers_until_;
  Instant next_scout_;
  Instant no_check_until_;
  Instant no_blame_until_;
  int unclear_checks_ = 0;
  Instant calm_since_;
  Nanos stays_for_{};  // how long the limit stays after nobody has had to wait
};

}  // namespace edgelimit
