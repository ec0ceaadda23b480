// The path of one request, top to bottom: screen, identify, plan, route, make room, read values,
// check bans, queue, charge, conclude.
#include "admission/admission.h"

#include "admission/penalties.h"
#include "fields/body_field.h"
#include "policy/key_values.h"

namespace edgelimit {
namespace {

// For a front end that is told of no headers and no query.
struct NoFields final : RequestFields {
  std::vector<std::string_view> header(std::string_view /*name*/) const override { return {}; }
  std::string_view query() const override { return {}; }
};
constexpr NoFields no_fields;

Action action_for(const FieldFault& fault) {
  if (fault.kind == FieldFault::Kind::too_large) return Action::body_too_large;
  if (fault.kind == FieldFault::Kind::unsupported) return Action::body_unsupported;
  return fault.kind == FieldFault::Kind::no_room ? Action::overloaded : Action::malformed;
}

}  // namespace

bool Admission::decide(const Request& request, Now now) {
  if (stage_ == Stage::decided) return true;
  if (stage_ == Stage::asking_fleet && !wakeup_.has_fired()) return false;
  wakeup_.reset();
  // A reload may have changed the rules that the request was waiting for.
  const bool waited = stage_ == Stage::awaiting_body || stage_ == Stage::queued ||
                      stage_ == Stage::awaiting_attempts;
  if (waited && snapshot_ != worker_.snapshot()) stage_ = Stage::planning;

  if (stage_ == Stage::planning) {
    Next next = screen(request, now);
    if (next == Next::go_on) next = identify(request, now);
    if (next == Next::go_on) {
      // Plan: the rules that apply, and what it asks of each.
      planner_.make_plan(policy(), worker_.shared.limiter.sources(),
                         {request, readings_, identification_.principals(), now}, facts_);
      next = route(request, now);
    }
    if (next != Next::go_on) return next == Next::turned_away;
  } else if (stage_ == Stage::awaiting_body) {
    readings_ = worker_.paths.of(request.path);
    stage_ = Stage::planning;
  }
  if (stage_ == Stage::planning) {
    Next next = make_room(request, now);
    if (next == Next::go_on && policy().has_bans()) bans_.look_at_client(ban_input(request, now));
    if (next == Next::go_on && policy().has_chosen_parts()) next = read_values(request, now);
    if (next == Next::go_on && policy().has_bans()) next = check_bans(request, now);
    if (next != Next::go_on) return next == Next::turned_away;
  }
  if (stage_ == Stage::planning || stage_ == Stage::queued) {
    if (const Next next = queue(request, now); next != Next::go_on)
      return next == Next::turned_away;
  }
  const std::optional<Verdict> verdict = charge(request, now);
  if (verdict) conclude(request, *verdict, now);
  return verdict.has_value();
}

// Screen: the source, and every way in which an upstream might read the path.
Admission::Next Admission::screen(const Request& request, Now now) {
  snapshot_ = worker_.snapshot();
  planner_.clear();
  bans_.clear();
  const Address address = request.address.value_or(Address{});
  facts_ = {.address = address,
            .source = request.address ? Source::of(address, policy().prefixes()) : Source{},
            .preflight = request.preflight,
            .fields = request.fields != nullptr ? request.fields : &no_fields};
  if (request.address && Penalties(worker_, policy()).denies(address, now.wall))
    return turn_away(request, Action::deny, now);
  readings_ = worker_.paths.of(request.path);
  return readings_.empty() ? turn_away(request, Action::malformed, now) : Next::go_on;
}

// Identify: every principal that its credentials prove.
Admission::Next Admission::identify(const Request& request, Now now) {
  const Identification::Result result = identification_.run(
      {*snapshot_, request.credentials, request.vouched, facts_, readings_, now});
  if (result == Identification::Result::too_many) {
    static_assert(CredentialReader::max_credentials == 8);
    return turn_away(request, Action::malformed, now,
                     "The request carries more than 8 different credentials.");
  }
  return result == Identification::Result::pending ? Next::wait : Next::go_on;
}

// Route: a request that no pool takes ends here, and spends nothing.
Admission::Next Admission::route(const Request& request, Now now) {
  switch (plan().upstream.miss) {
    case PoolIndex::Miss::none:
      break;
    case PoolIndex::Miss::host:
      return turn_away(request, Action::unknown_host, now);
    case PoolIndex::Miss::path:
      return turn_away(request, Action::unknown_path, now);
    case PoolIndex::Miss::ambiguous:
      return turn_away(request, Action::malformed, now,
                       "The path can be read in ways that lead to different services.");
  }
  return Next::go_on;
}

// Make room: the memory and sockets that the front end needs for it.
Admission::Next Admission::make_room(const Request& request, Now now) {
  if (request.room == nullptr) return Next::go_on;
  switch (request.room->enter(facts_.principal, now.steady)) {
    case Room::Answer::granted:
      break;
    case Room::Answer::scarce:
      return turn_away(request, Action::overloaded, now);
    case Room::Answer::over_bound:
      return turn_away(request, Action::refuse, now,
                       "Too many connections or requests are in progress for this client.");
  }
  return Next::go_on;
}

// Read values: those that the rules' keys take from the request, which may mean waiting for its
// body. Nobody waits for that of a client who is banned.
Admission::Next Admission::read_values(const Request& request, Now now) {
  const RequestFields& fields = *facts_.fields;
  if (fields.body().state == RequestBody::State::arriving &&
      planner_.body_need() != BodyNeed::none &&
      !fault_before_reading(fields, policy().config().limits.max_body_bytes)) {
    if (bans_.refuses()) return Next::go_on;
    stage_ = Stage::awaiting_body;
    return Next::wait;
  }
  const FieldFault fault = add_key_values(
      {policy(), worker_.shared.value_hasher, facts_, readings_}, planner_.plan().demands);
  if (!fault || bans_.refuses()) return Next::go_on;
  // No rule has been asked, so none is to be reported.
  planner_.plan().demands.clear();
  return turn_away(request, action_for(fault), now, fault.detail);
}

// Check bans: a banned request spends nothing. Its rules are read, as one may refuse it for longer.
Admission::Next Admission::check_bans(const Request& request, Now now) {
  bans_.look_at_keys(ban_input(request, now));
  if (!bans_.refuses()) return Next::go_on;
  conclude(request, charger_.look_here({request, policy(), facts_, planner_.plan().demands, now}),
           now);
  return Next::turned_away;
}

BanCheck::Input Admission::ban_input(const Request& request, Now now) {
  return {request, policy(), facts_, planner_.plan(), identification_.principals(), now};
}

// Queue: a place at the upstream, while that is overloaded. It comes before the charge so that a
// request that is shed has spent nothing, but one that a rule refuses does not wait to hear it.
Admission::Next Admission::queue(const Request& request, Now now) {
  using Turn = UpstreamPlace::Turn;
  const Queuer::Input input = queuer_input(request);
  // A reload may have given it to another pool while it waited.
  if (!queuer_.place().is_in(input.queue)) queuer_.place().release(0, now.steady);
  const bool has_asked = queuer_.place().is_in_use();
  if (!has_asked &&
      (!Queuer::must_ask(input, now.wall) ||
       charger_.look_here({request, policy(), facts_, planner_.plan().demands, now}).outcome ==
           Outcome::rejected))
    return Next::go_on;
  const auto waker = [this] { return wakeup_.trigger(); };
  const Turn turn =
      has_asked ? queuer_.place().look(now.steady, waker) : queuer_.ask(input, now.steady, waker);
  if (turn == Turn::shed || (request.client_left && (has_asked || turn == Turn::waiting)))
    return shed(request, now);
  stage_ = turn == Turn::waiting ? Stage::queued : Stage::planning;
  return turn == Turn::waiting ? Next::wait : Next::go_on;
}

// Those who are shed together are told to come back at different times.
Admission::Next Admission::shed(const Request& request, Now now) {
  stop_waiting();
  queuer_.place().release(0, now.steady);
  stage_ = Stage::decided;
  decision_ = {.action = Action::overloaded,
               .outcome = Outcome::shed,
               .made_at = now.steady,
               .retry_at = now.steady + 1s * (1 + worker_.pick(5)),
               .detail = "The service is overloaded. Please retry after the indicated delay."};
  identification_.refund_checks(now);
  recorder_.record_decision(request, policy(), facts_, plan(), decision_, now);
  return Next::turned_away;
}

// Charge: every rule or none. Nothing if it has to wait for the fleet or for attempts in progress.
std::optional<Verdict> Admission::charge(const Request& request, Now now) {
  const Charger::Input input{request, policy(), facts_, planner_.plan().demands, now};
  if (stage_ == Stage::asking_fleet) {
    charger_.resume(input);
  } else if (!charger_.reserve(input)) {
    stage_ = Stage::asking_fleet;
    return std::nullopt;
  }
  const Verdict verdict = charger_.charge(input);
  if (verdict.uncovered) {
    stage_ = Stage::asking_fleet;
    return std::nullopt;
  }
  if (verdict.awaited == nullptr || request.via != Via::shim || verdict.overloaded) return verdict;
  stage_ = Stage::awaiting_attempts;
  if (charger_.await_attempts(input, *verdict.awaited)) return std::nullopt;
  return Verdict{.cause = verdict.awaited, .overloaded = true};
}

// Conclude: the decision, what it earns the client, and its record.
void Admission::conclude(const Request& request, const Verdict& verdict, Now now) {
  stop_waiting();
  stage_ = Stage::decided;
  decision_ = decision_from(verdict, plan(), now.steady);
  if (policy().has_bans()) {
    // A request whose credential could not be checked may have been counted as someone else's.
    if (!identification_.is_unsure()) bans_.ban_offenders(ban_input(request, now));
    bans_.enforce(ban_input(request, now), decision_);
  }
  decision_.principal = identification_.named();
  if (!decision_.admits()) queuer_.place().release(0, now.steady);
  const bool refused = decision_.action == Action::refuse;
  // Of several principals, the penalties and the record go to the one that is over its limit.
  if (refused && verdict.cause != nullptr && verdict.cause->principal != nullptr)
    facts_.principal = verdict.cause->principal;
  if (!request.is_real()) return;

  if (decision_.admits()) identification_.refund_checks(now);
  Penalties(worker_, policy()).apply(request, facts_, now, decision_, place_);
  // The unchecked credential may be a customer's, and a customer is over no anonymous limit.
  if (refused && identification_.is_unsure()) decision_.action = Action::overloaded;
  recorder_.record_decision(request, policy(), facts_, plan(), decision_, now);
}

// Decides without asking any rule.
Admission::Next Admission::turn_away(const Request& request, Action action, Now now,
                                     std::string_view detail) {
  stop_waiting();
  queuer_.place().release(0, now.steady);
  stage_ = Stage::decided;
  decision_ = {
      .action = action,
      .outcome = Outcome::rejected,
      .made_at = now.steady,
      .close = request.own_connection &&
               (action == Action::deny || action == Action::malformed || action == Action::refuse),
      .detail = detail};
  // It spends no permit, so only strikes bound how often a source can send such a request.
  if (action != Action::deny && action != Action::overloaded)
    decision_.close |= Penalties(worker_, policy()).strike_uncounted(request, now);
  recorder_.record_turned_away(request, action);
  return Next::turned_away;
}

void Admission::stop_waiting() {
  wakeup_.reset();
  charger_.stop_waiting();
}

Queuer::Input Admission::queuer_input(const Request& request) const {
  const PoolSpec* pool = plan().upstream.pool;
  return {request, policy(), facts_, plan(),
          pool != nullptr ? &snapshot_->queue_of(*pool) : nullptr};
}

void Admission::on_sent(const Request& request, bool whole, Instant now) {
  queuer_.send(queuer_input(request), whole, now);
}

void Admission::on_answer(const Request& request, unsigned status, Nanos taken, Instant now) {
  const bool long_poll = queuer_.place().release(status, now);
  if (!long_poll) recorder_.record_upstream_time(request, policy(), facts_, plan(), taken, now);
}

std::size_t Admission::extra_memory() const {
  constexpr std::size_t ordinary = 2 << 10;
  const std::size_t bytes = plan().demands.capacity() * sizeof(Demand) + permit_.memory();
  return bytes - std::min(bytes, ordinary);
}

void Admission::let_go_of_policy() {
  planner_.clear();
  bans_.clear();
  decision_ = {};
  identification_.clear();
  snapshot_.reset();
}

void Admission::finish(const Request& request, const Ending& ending, Clock clock) {
  stop_waiting();
  end_wait();
  queuer_.place().release(0);
  permit_.release();
  let_go_of_policy();
  stage_ = Stage::planning;
  recorder_.record_end(request, ending, clock);
}

}  // namespace edgelimit
