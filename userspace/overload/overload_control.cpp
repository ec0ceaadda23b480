// One request's way through: ask, wait, be granted, be sent, and be answered.
#include "overload/overload_control.h"

#include "base/out_of_memory.h"

namespace edgelimit {

using State = Place::State;

OverloadControl::OverloadControl(std::uint64_t secret)
    : classes_(secret), regulars_(secret), queue_(secret) {}

void OverloadControl::configure(const Settings& settings) {
  settings_ = settings;
  search_.set_ceiling(settings.max_places);
}

void OverloadControl::advance(Now now) {
  // Threads read the clock at different moments.
  if (now.steady <= now_.steady) return;
  now_ = now;
  if (phase_ == Phase::limiting)
    queue_.advance(search_.places_to_share(queue_.demand()), now_.steady);
  while (!places_.empty() && places_.begin()->look_at <= now_.steady) look_at(*places_.begin());
  if (now_.steady - decided_at_ >= 4ms) {
    decided_at_ = now_.steady;
    decide();
  }
  dispatch();
}

void OverloadControl::enter(Place& place) {
  RequestClass& request_class = classes_.of(place.class_key);
  place.request_class = &request_class;
  place.light = place.backlog = place.uploading = false;
  place.sender.slow = !request_class.is_known() || request_class.usual() > 250ms;
  ++request_class.open;
  if (phase_ != Phase::calm) attach(place);
  symptoms_.on_asked(place.sender);
  if (!place.sender.is_anonymous()) expects_customers_until_ = now_.steady + 1h;
  if (phase_ == Phase::calm && place.sender.is_anonymous() && !symptoms_.is_in_spell())
    regulars_.note(place.sender.source, now_.steady);
}

void OverloadControl::attach(Place& place) {
  const RequestClass& request_class = *place.request_class;
  Seconds cost = request_class.mean();
  // A class that has had no answer may be what the trouble is.
  if (!request_class.is_known()) cost = std::min<Seconds>(now_.steady - trouble_began_, 1s);
  if (place.parked || would_park(request_class)) cost = 0s;
  cost = queue_.attach(place, is_regular(place.sender), cost * search_.slowdown());
  if (place.state == State::unused) search_.drain().on_asked(cost);
}

bool OverloadControl::is_regular(const Sender& sender) {
  return sender.is_anonymous() &&
         (sender.known ||
          regulars_.had_come_by(sender.source, trouble_began_ - 250ms, now_.steady));
}

void OverloadControl::ask(Place& place) {
  if (phase_ != Phase::limiting && !is_under_ceiling(false, queue_.waiting()))
    start_limiting(Cause::ceiling);
  enter(place);
  const Seconds patience = std::min<Seconds>(longest_wait_for(place), settings_.max_wait);
  if (patience == 0s) return grant(place);
  if (queue_.waiting() >= max_waiting)
    end_wait(queue_.most_expendable(), phase_ != Phase::limiting);
  place.state = State::waiting;
  place.since = last_wait_ = now_.steady;
  queue_.enqueue(place);
  schedule(place, later_by(now_.steady, patience));
}

Seconds OverloadControl::longest_wait_for(const Place& place) const {
  const RequestClass& request_class = *place.request_class;
  if (phase_ == Phase::calm || would_park(request_class)) return 0s;
  if (phase_ == Phase::testing)
    return symptoms_.is_late_in_spell(request_class)
               ? queue_check_.hold_for(request_class, now_.steady)
               : 0s;
  return has_room() || may_pass_limit(place) ? 0s : settings_.max_wait;
}

// Until the capacity is known, those who have not changed their ways are not the trouble.
bool OverloadControl::is_light(const Place& place) const {
  return queue_.is_light(place, false) ||
         (search_.blames_surge(now_.steady) && place.request_class->usual() < 1s &&
          symptoms_.keeps_usual_pace(place.sender, now_.steady));
}

// While the capacity seems to be next to nothing, even one request at a time looks heavy. A
// customer must not be shed for that when it is anonymous clients that fill the upstream.
bool OverloadControl::is_crowded_out(const Place& place) const {
  const std::size_t anonymous = symptoms_.anonymous_open();
  const std::size_t customers = occupancy_ - anonymous;
  return !place.sender.is_anonymous() && customers < anonymous &&
         static_cast<double>(customers) < search_.capacity() + 4;
}

// Whether one more request fits, beside `more` that hold no place yet. The last of several places
// is kept for light senders.
bool OverloadControl::is_under_ceiling(bool light, std::size_t more) const {
  const std::size_t kept = light || settings_.max_places == 1 ? 0 : 1;
  return !has_ceiling() || occupancy_ + more + kept < settings_.max_places;
}

// Requests that turn out to be slow look light until they have been open for a while. So whoever
// holds half of the places does not get the last, nor do anonymous clients that hold as many
// together, if the pool has customers.
bool OverloadControl::may_take_last_place(const Place& place) const {
  const bool yields = place.sender.is_anonymous() && now_.steady < expects_customers_until_;
  const std::size_t held =
      yields ? symptoms_.anonymous_open() : FairQueue::held_by_sender_of(place);
  return 2 * held < settings_.max_places;
}

// The limit binds heavy senders only, so they never hold the last place. While a backlog drains,
// the upstream's own queue is the shortest way for the others.
bool OverloadControl::may_pass_limit(const Place& place) const {
  if (!is_under_ceiling(may_take_last_place(place))) return false;
  if (search_.stage() == CapacitySearch::Stage::draining || search_.blames_surge(now_.steady))
    return is_light(place);
  return static_cast<double>(occupancy_) < 1.3 * search_.capacity() + 4 &&
         queue_.is_light(place, true);
}

// Until the upstream has all of it, it holds its place only for as long as an answer would take.
void OverloadControl::grant(Place& place) {
  place.state = State::granted;
  place.since = now_.steady;
  place.light = phase_ == Phase::limiting && is_light(place);
  set_counted(place, !would_park(*place.request_class));
  schedule(place,
           later_by(now_.steady, std::clamp<Seconds>(place.request_class->mean(), 50ms, 1s)));
  next_scout_ = now_.steady + 50ms;
}

void OverloadControl::end_wait(Place& place, bool granted) {
  queue_.remove(place);
  if (granted) {
    const Nanos wait = now_.steady - place.since;
    ++counts_.waited;
    counts_.waited_for += wait;
    counts_.recent_wait += (wait - counts_.recent_wait) / 16;
    grant(place);
  } else {
    const int group = place.sender.is_anonymous() ? (is_regular(place.sender) ? 1 : 2) : 0;
    ++counts_.shed.at(static_cast<std::size_t>(group));
    counts_.last_shed = now_.steady;
    if (group == 0) counts_.last_customer_shed = now_.steady;
    place.state = State::unused;
    leave(place, false);
    place.state = State::shed;
  }
  if (place.wake) unless_out_of_memory(std::exchange(place.wake, nullptr));
}

// Oldest first while everyone can be served. Once some are being shed, serving the oldest would
// only make all who are served wait for nearly the whole of `max_wait`.
Place& OverloadControl::next_in(PlaceList& line) const {
  const bool standing = counts_.last_shed &&
                        now_.steady - *counts_.last_shed < settings_.max_wait &&
                        now_.steady - line.front().since > settings_.max_wait / 2;
  return standing ? line.back() : line.front();
}

// `freed` is a flow that has just had an answer, and so may be light again.
void OverloadControl::dispatch(Flow* freed) {
  if (phase_ != Phase::limiting) return;
  while (queue_.waiting() != 0 && has_room()) end_wait(next_in(queue_.neediest_line()), true);
  if (queue_.waiting() == 0) return;

  const auto let_light_pass = [this](PlaceList* line) {
    while (line != nullptr && !line->empty() && may_pass_limit(line->front()))
      end_wait(line->front(), true);
  };
  if (freed != nullptr) let_light_pass(&freed->line);
  for (PlaceList* line : queue_.neediest_line_of_each_group()) let_light_pass(line);

  // If nothing were sent while a backlog drains, nothing could show that it is no queue at all.
  if (queue_.waiting() == 0 || now_.steady < next_scout_ || !search_.drain().wants_scout() ||
      !is_under_ceiling(false))
    return;
  Place& scout = queue_.neediest_line().back();
  if (!scout.request_class->is_known() || scout.request_class->usual() > 500ms) return;
  search_.drain().on_scout();
  end_wait(scout, true);
}

void OverloadControl::send(Place& place, bool whole) {
  if (place.state == State::sent) return;
  const bool has_asked = place.state != State::unused;
  if (!has_asked) enter(place);
  const RequestClass& request_class = *place.request_class;
  if (!whole && !request_class.ignores_body) {
    if (!has_asked) grant(place);
    place.uploading = true;
    return;
  }
  if (!has_asked) place.light = phase_ == Phase::limiting && is_light(place);
  place.state = State::sent;
  place.since = now_.steady;
  place.judged = place.very_late = false;
  consider_parking(place);
  set_counted(place, !place.parked);
  schedule(place, later_by(now_.steady, std::min<Seconds>(request_class.due(), 1s)));
  if (place.parked) return;
  symptoms_.on_sent(place);
  if (phase_ == Phase::limiting) search_.on_sent(place, load(), now_.steady);
  if (phase_ == Phase::testing && symptoms_.is_late_in_spell(request_class))
    queue_check_.on_sent(place, now_.steady);
}

void OverloadControl::release(Place& place, bool answered) {
  const State state = std::exchange(place.state, State::unused);
  if (place.request_class == nullptr) return;
  if (state == State::waiting) queue_.remove(place);
  // Otherwise a client could hide the work that it causes, by promising a body and never sending
  // it.
  if (answered && state == State::granted && place.uploading)
    place.request_class->ignores_body = true;
  answered &= state == State::sent;
  if (answered) learn_from(place);
  Flow* flow = place.flow;
  leave(place, answered);
  if (state == State::granted || state == State::sent) dispatch(flow);
}

// Undoes `enter`, and all that has followed from it.
void OverloadControl::leave(Place& place, bool answered) {
  place.membership.resolve(std::nullopt);
  set_counted(place, false, answered);
  unpark(place);
  if (place.by_look_at.is_linked()) places_.erase(places_.iterator_to(place));
  --std::exchange(place.request_class, nullptr)->open;
  if (place.flow != nullptr) queue_.detach(place);
}

void OverloadControl::learn_from(Place& place) {
  RequestClass& request_class = *place.request_class;
  const Seconds latency = now_.steady - place.since;
  const bool teaches = phase_ == Phase::calm && !symptoms_.is_in_spell();
  const bool on_time = !place.judged && request_class.is_known();
  // A long poll says nothing of the quick requests that share its class.
  const bool passed_by = place.lingering && quick_answer_sent_at_ > place.since + 500ms;
  if (!passed_by || !request_class.is_established() || request_class.usual() > 250ms)
    request_class.observe(latency, teaches, now_.steady);
  place.membership.resolve(latency);
  if (place.parked) return;
  if (on_time && latency < 500ms && request_class.recent() < 1.25 * request_class.usual() + 10ms)
    quick_answer_sent_at_ = std::max(quick_answer_sent_at_, place.since);
  if (phase_ == Phase::limiting) {
    search_.on_answer(place, latency, on_time && symptoms_.is_contradicted_by(request_class),
                      load());
  } else {
    symptoms_.on_answer(request_class, latency, on_time, place.since);
  }
}

bool OverloadControl::is_worth_awaiting(const Place& place) const {
  const bool works = place.state == State::sent
                         ? place.counted
                         : place.uploading && now_.steady - place.since < max_hold;
  if (!works) return false;
  return phase_ != Phase::calm || symptoms_.is_in_spell() ||
         now_.steady - place.since < std::max<Seconds>(place.request_class->due(), 1s);
}

std::optional<Seconds> OverloadControl::note_cancellation(Place& place) {
  // How long it is kept from here on is our choice, and no measure of the upstream.
  place.membership.resolve(std::nullopt);
  if (place.request_class == nullptr) return std::nullopt;
  RequestClass& request_class = *place.request_class;
  // A class whose requests are all cancelled never has a usual time, and could never be late.
  // Cancelling is no sign of trouble by itself, so it only adds to what others have shown.
  if (!symptoms_.has_no_sign() && !request_class.is_known() && place.state == State::sent &&
      !place.parked && quick_answer_sent_at_ < place.since)
    symptoms_.on_late(request_class, place.since, now_.steady);
  const bool is_calm = phase_ == Phase::calm && !symptoms_.is_in_spell();
  return is_calm && request_class.is_known() ? std::optional(request_class.usual()) : std::nullopt;
}

void OverloadControl::set_counted(Place& place, bool counted, bool answered) {
  if (place.counted == counted) return;
  place.counted = counted;
  const int change = counted ? 1 : -1;
  occupancy_ += static_cast<std::size_t>(change);
  symptoms_.on_counted(place.sender, change);
  if (place.light) light_occupancy_ += static_cast<std::size_t>(change);
  if (place.flow == nullptr) return;
  queue_.count_upstream(place, change);
  if (counted) {
    to_serve_.push_back(place);
  } else if (std::exchange(place.serving, false)) {
    --serving_;
    queue_.stop_serving(place, answered);
  } else {
    to_serve_.erase(to_serve_.iterator_to(place));
  }
  fill_service();
}

// Only the oldest requests are charged for their time. The others are in the upstream's queue,
// and a light sender must not look heavy for having waited behind a heavy one.
void OverloadControl::fill_service(std::optional<Instant> backdated_to) {
  while (phase_ == Phase::limiting && !to_serve_.empty() &&
         static_cast<double>(serving_) < search_.capacity()) {
    Place& place = to_serve_.front();
    to_serve_.pop_front();
    place.serving = true;
    ++serving_;
    queue_.start_serving(place,
                         now_.steady - std::max(place.since, backdated_to.value_or(now_.steady)));
  }
}

void OverloadControl::schedule(Place& place, Instant time) {
  if (place.by_look_at.is_linked()) places_.erase(places_.iterator_to(place));
  place.look_at = time;
  places_.insert(places_.end(), place);
}

void OverloadControl::look_at(Place& place) {
  if (place.state == State::waiting) {
    const bool light = phase_ != Phase::limiting || is_light(place) || is_crowded_out(place);
    end_wait(place, (light || search_.is_passing(load(), now_.steady)) &&
                        is_under_ceiling(light && may_take_last_place(place)));
  } else if (place.state == State::sent && now_.steady - place.since < max_hold) {
    look_at_sent(place);
  } else {
    place.membership.resolve(std::nullopt);
    set_counted(place, false);
    schedule(place, Instant::max());
  }
}

void OverloadControl::look_at_sent(Place& place) {
  RequestClass& request_class = *place.request_class;
  const Seconds age = now_.steady - place.since;
  // Long polls are late too, if their class is new or has quick requests as well. But others pass
  // them.
  const bool overtaken = quick_answer_sent_at_ > place.since;
  if (!place.judged && !place.parked && request_class.is_known() && age >= request_class.due()) {
    place.judged = true;
    if (!overtaken || (request_class.is_established() && request_class.may_park == 0))
      symptoms_.on_late(request_class, place.since, now_.steady);
  } else if (place.judged && !place.very_late && !place.parked && age >= 4 * request_class.due()) {
    // Where requests are few, waiting for many to be late would take too long.
    place.very_late = true;
    if (!overtaken && symptoms_.is_late_in_spell(request_class) &&
        place.since >= symptoms_.spell_start())
      symptoms_.on_late(request_class, place.since, now_.steady);
  }
  // Requests of a class that has never had an answer cannot be late. If a crowd of them stops the
  // upstream, one stuck request of a quick class may be the only sign that they are no long polls.
  const bool stalled = !overtaken && !place.parked && request_class.is_established() &&
                       request_class.usual() < 250ms && age >= 1s + 4 * request_class.due();
  if (stalled && phase_ == Phase::calm && occupancy_ >= 16)
    symptoms_.on_stalled(request_class, place.since, now_.steady);
  consider_parking(place);
  Seconds pause = std::clamp<Seconds>(1s - age, 250ms, 1s);
  if (place.judged && !place.very_late) pause = std::min(pause, 4 * request_class.due() - age);
  if (!place.judged) {
    // What is usual for a new class may become known at any moment.
    pause = std::min(pause, request_class.is_known() ? request_class.due() - age : age / 3);
  }
  if (place.parked) pause = max_hold;
  schedule(place, later_by(now_.steady, std::max<Seconds>(pause, 1ms)));
}

OverloadReport OverloadControl::report() const {
  OverloadReport report = counts_;
  report.phase = phase_;
  report.occupancy = occupancy_;
  report.waiting = queue_.waiting();
  if (report.waiting == 0 && now_.steady - last_wait_ > 1s) report.recent_wait = {};
  return report;
}

SenderStanding OverloadControl::standing_of(const Sender& sender) {
  const auto [demand, share] = queue_.demand_and_share(sender.tenant);
  return {demand, share, is_regular(sender)};
}

}  // namespace edgelimit
