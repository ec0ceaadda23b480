#include "admission/admission.h"

#include <utility>

#include "telemetry/access_record.h"

namespace edgelimit {
namespace {

constexpr Nanos hold_time = 1s;

static_assert(CredentialReader::max_credentials == 8);
constexpr std::string_view too_many_credentials =
    "The request carries more than 8 different credentials.";

void assign_lowered(std::string& out, std::string_view text) {
  out = text;
  std::ranges::transform(out, out.begin(), to_lower);
}

std::string_view bare_host(std::string_view host) {
  host = host.substr(0, host.find(':', host.starts_with('[') ? host.find(']') : 0));
  while (host.ends_with('.')) host.remove_suffix(1);
  return host;
}

// Takes a place in a bounded count, if there is one.
bool join(std::atomic<std::uint32_t>& count, std::uint32_t most) {
  if (count.fetch_add(1, std::memory_order_relaxed) < most) return true;
  count.fetch_sub(1, std::memory_order_relaxed);
  return false;
}

const Demand* tightest_of(std::span<const Demand> demands) {
  const Demand* tightest = nullptr;
  for (const Demand& demand : demands) {
    if (demand.rule->dry_run || !takes_cost(demand.rule->limit.kind) ||
        demand.role != Role::counted)
      continue;
    const auto rank = [](const Demand& each) {
      return std::pair(each.reading.remaining / each.cost, -each.reading.reset);
    };
    if (tightest == nullptr || rank(demand) < rank(*tightest)) tightest = &demand;
  }
  return tightest;
}

const Demand* too_costly_in(std::span<const Demand> demands) {
  const auto found = std::ranges::find_if(demands, [](const Demand& demand) {
    return demand.cost > demand.permits && demand.outcome() == Outcome::rejected;
  });
  return found != demands.end() ? &*found : nullptr;
}

// Turns the longest delay, not yet charged, into a refusal that lasts until the delay would fit.
Verdict refuse_waits_over(Nanos longest, std::span<Demand> demands) {
  Demand& slowest = *std::ranges::max_element(demands, {}, [](const Demand& each) {
    return each.outcome() == Outcome::delayed ? each.reading.delay : 0ns;
  });
  slowest.reading.admits = false;
  slowest.reading.remaining = 0;
  slowest.reading.retry_after = slowest.reading.delay - longest;
  return {.outcome = Outcome::rejected, .wait = slowest.reading.retry_after, .cause = &slowest};
}

// A hook never sees the response, so it cannot count requests in progress, bytes or failures.
void adapt_to_hook(std::vector<Demand>& demands) {
  std::erase_if(demands, [](const Demand& demand) { return !takes_cost(demand.rule->limit.kind); });
  for (Demand& demand : demands) {
    if (demand.role == Role::attempt) demand.role = Role::onlooker;
  }
}

}  // namespace

bool Admission::decide(const Request& request, Now now) {
  if (stage_ == Stage::decided) return true;
  if (stage_ == Stage::asking_fleet && !wakeup_.has_fired()) return false;
  wakeup_.reset();
  now_ = now;
  // A reload may have changed the rules that the request was waiting for.
  if (stage_ == Stage::awaiting_attempts && snapshot_ != gate_.snapshot()) stage_ = Stage::planning;
  if (stage_ == Stage::planning && !prepare(request)) return stage_ == Stage::decided;
  if (stage_ == Stage::asking_fleet) {
    claim_.resume(plan_.demands);
  } else if (!ask_fleet(request)) {
    return false;
  }
  Verdict verdict = charge(request);
  if (verdict.awaited != nullptr && request.via == Via::shim && !verdict.overloaded) {
    if (await_attempts(*verdict.awaited)) return false;
    verdict = {.cause = verdict.awaited, .overloaded = true};
  }
  make_decision(verdict);
  if (decision_.status == 0) identification_.refund_checks(now_);
  if (!request.is_real()) return true;
  climb_ladder(request);
  // It may be a customer's, and a customer is over no anonymous limit.
  if (decision_.status == 429 && identification_.is_unsure()) decision_.status = 503;
  record(request);
  return true;
}

// Works out the facts and the plan. False if the request is turned away, or has to wait for a
// credential check.
bool Admission::prepare(const Request& request) {
  snapshot_ = gate_.snapshot();
  plan_.demands.clear();
  plan_.route = nullptr;
  const Address address = request.address.value_or(Address{});
  facts_ = {.address = address,
            .source = request.address ? Source::of(address, policy().prefixes()) : Source{},
            .preflight = request.preflight};
  if (request.address && policy().listed(address, now_.wall) == Listed::denied &&
      !policy().config().limits.dry_run) {
    turn_away(request, 403, Count::denied);
    return false;
  }
  // The thread's next request overwrites these, so they must not outlive this call.
  const std::span<const std::string> readings = gate_.paths.of(request.path);
  if (readings.empty()) {
    turn_away(request, 400, Count::malformed);
    return false;
  }
  const Identification::Result result = identification_.run(
      {*snapshot_, request.credentials, request.vouched, facts_, readings, now_});
  if (result == Identification::Result::too_many)
    turn_away(request, 400, Count::malformed, too_many_credentials);
  if (result != Identification::Result::done) return false;
  make_plan(request, readings);
  return request.room == nullptr || reserve_room(request);
}

bool Admission::reserve_room(const Request& request) {
  const Room::Answer answer = request.room->reserve(facts_.principal, now_.steady);
  if (answer == Room::Answer::granted) return true;
  if (answer == Room::Answer::scarce) {
    turn_away(request, 503, Count::overloaded);
    decision_.close = false;
    return false;
  }
  turn_away(request, 429, Count::hoarded_connections,
            "Too many connections or requests are in progress for this client.");
  gate_.strike(policy(), facts_.address, false, now_);
  return false;
}

void Admission::turn_away(const Request& request, unsigned status, Count count,
                          std::string_view detail) {
  stage_ = Stage::decided;
  attempt_wait_.end();
  decision_ = {.status = status,
               .outcome = Outcome::rejected,
               .made_at = now_.steady,
               .close = request.own_connection,
               .detail = detail};
  if (request.is_real()) gate_.meter.add(count);
}

void Admission::make_plan(const Request& request, std::span<const std::string> readings) {
  assign_lowered(method_, request.method);
  assign_lowered(host_, bare_host(request.host));
  const auto principals = identification_.principals();
  facts_.principal = principals.empty() ? nullptr : principals.front();
  const Subject subject{readings, method_, host_, facts_.principal};
  if (principals.size() > 1) {
    policy().plan_for_all(principals, subject, facts_, now_.wall, plan_);
  } else {
    policy().plan(subject, facts_, now_.wall, plan_);
  }
  if (request.preflight && gate_.core.limiter.sources().is_known(facts_.source, now_.steady)) {
    policy().widen_for_known_source(plan_);
  }
  if (request.via == Via::http_hook || request.via == Via::grpc_hook || request.explains_hook)
    adapt_to_hook(plan_.demands);
  if (request.cost == 0) return;
  // One more than the limit is refused like any greater cost, and cannot overflow.
  for (Demand& demand : plan_.demands) {
    if (demand.role == Role::counted) demand.cost = std::min(request.cost, demand.permits + 1);
  }
}

// False if the answer has to be waited for.
bool Admission::ask_fleet(const Request& request) {
  std::vector<Demand>& demands = plan_.demands;
  const auto is_shared = [](const Demand& demand) { return demand.rule->fleet; };
  stopped_here_ = false;
  if (gate_.core.fleet == nullptr || std::ranges::none_of(demands, is_shared)) return true;
  FleetClaim::Purpose purpose = FleetClaim::Purpose::reserve;
  if (request.via == Via::explain) {
    purpose = FleetClaim::Purpose::explain;
  } else if (!std::ranges::all_of(demands, is_shared)) {
    // What this node would not admit anyway reserves nothing.
    for (Demand& demand : demands) {
      if (is_shared(demand)) FleetClaim::assume_room(demand);
    }
    const Verdict own = gate_.core.limiter.decide(facts_, demands, now_, Spend::nothing, ticket_);
    stopped_here_ = own.outcome == Outcome::rejected || own.awaited != nullptr;
    if (stopped_here_) purpose = FleetClaim::Purpose::find_refusals;
  }
  stage_ = Stage::asking_fleet;
  return claim_.begin(*gate_.core.fleet, facts_, demands, now_.steady, purpose,
                      attempt_wait_.is_overdue(now_.steady), [this] { return wakeup_.trigger(); });
}

Verdict Admission::charge(const Request& request) {
  Core& core = gate_.core;
  const auto decide_as = [&](Spend spend) {
    return core.limiter.decide(facts_, plan_.demands, now_, spend, ticket_);
  };
  Verdict verdict;
  if (stopped_here_) {
    // A second look might find room, and admit a request that the fleet has not counted.
    for (Demand& demand : plan_.demands) demand.reading = demand.settled.value_or(demand.reading);
    verdict = verdict_of(plan_.demands);
  } else if (request.via == Via::explain || claim_.is_unavailable()) {
    verdict = decide_as(Spend::nothing);
    verdict.overloaded = claim_.is_unavailable();
  } else {
    const bool waits_here =
        request.via == Via::shim || request.via == Via::http_hook || request.act_by;
    const Nanos longest =
        request.act_by ? std::max(*request.act_by - now_.steady, 0ns) : Nanos::max();
    verdict = decide_as(waits_here ? Spend::permits_without_waiting : Spend::permits);
    if (verdict.overloaded && verdict.wait > longest) {
      verdict = refuse_waits_over(longest, plan_.demands);
    } else if (verdict.overloaded && verdict.wait > 0ns &&
               join(core.delayed, policy().config().limits.max_delayed)) {
      queue_ = &core.delayed;
      verdict = decide_as(Spend::permits);
      if (verdict.outcome == Outcome::rejected || verdict.overloaded || verdict.awaited != nullptr)
        end_wait();
      // Another thread may have lengthened the wait between the two looks.
      if (verdict.outcome != Outcome::rejected) verdict.wait = std::min(verdict.wait, longest);
    }
  }
  claim_.conclude(plan_.demands, now_.steady);
  return verdict;
}

// False if the request cannot wait, or wait any longer.
bool Admission::await_attempts(const Demand& demand) {
  claim_.clear();
  stage_ = Stage::awaiting_attempts;
  return attempt_wait_.wait(demand.key, policy().config().limits.max_delayed, now_.steady,
                            wakeup_.trigger());
}

void Admission::make_decision(const Verdict& verdict) {
  stage_ = Stage::decided;
  wakeup_.reset();
  attempt_wait_.end();
  const bool refused = verdict.outcome == Outcome::rejected && !verdict.overloaded;
  tightest_ = refused ? verdict.cause : tightest_of(plan_.demands);
  const Demand* cause = verdict.cause != nullptr ? verdict.cause : tightest_;
  decision_ = {.outcome = plan_.exempt_by == ExemptBy::nothing ? verdict.outcome : Outcome::exempt,
               .rule = cause != nullptr ? cause->rule : nullptr,
               .principal = identification_.named(),
               .made_at = now_.steady};
  if (verdict.overloaded) {
    decision_.status = 503;
  } else if (refused) {
    decision_.status = 429;
    // Of several principals, the log and the ladder get the one that is over its limit.
    if (verdict.cause->principal != nullptr) facts_.principal = verdict.cause->principal;
    if (const Demand* outgrown = too_costly_in(plan_.demands)) {
      tightest_ = outgrown;
      decision_.rule = outgrown->rule;
      decision_.never_fits = true;
      decision_.detail = "The request costs more than a limit allows, so retrying cannot help.";
    } else {
      decision_.retry_at = now_.steady + verdict.wait;
    }
  } else if (verdict.wait > 0ns) {
    decision_.act_at = now_.steady + verdict.wait;
  }
}

void Admission::climb_ladder(const Request& request) {
  Core& core = gate_.core;
  const Config& config = policy().config();
  if (!request.address) return;
  if (decision_.status == 0 && facts_.principal != nullptr && config.kernel.known_for > 0ns &&
      core.limiter.sources().mark_known(facts_.source, config.kernel.known_for, now_.steady) &&
      core.fleet != nullptr) {
    core.fleet->announce_known(facts_.source);
  }
  if (decision_.status != 429) return;

  const bool anonymous = facts_.principal == nullptr;
  const SourceTable::Standing standing = gate_.strike(policy(), facts_.address, anonymous, now_);
  if (!request.own_connection) return;
  decision_.close = standing.blocked;
  const std::uint32_t slow_after = config.limits.slow_after;
  if (standing.blocked || slow_after == 0 ||
      (anonymous ? standing.refusals : core.limiter.count_refusal(facts_, now_)) <= slow_after) {
    return;
  }
  if (join(core.held, config.limits.max_held)) {
    queue_ = &core.held;
    decision_.act_at = now_.steady + hold_time;
    gate_.meter.add(Count::held);
  } else {
    decision_.close = true;
  }
}

void Admission::record(const Request& request) {
  const Principal* principal = facts_.principal;
  const std::string_view rule =
      decision_.rule != nullptr ? std::string_view(decision_.rule->name) : "";
  const std::string_view who = principal != nullptr ? std::string_view(principal->id.text) : "";
  if (decision_.status == 503) {
    gate_.meter.add(Count::overloaded);
  } else {
    gate_.meter.count_request(plan_, decision_.rule, principal, decision_.outcome);
  }
  if (decision_.status == 429 || decision_.outcome == Outcome::rejected_dry_run) {
    gate_.meter.add_event([&](Event& event) {
      constexpr std::size_t longest = 256;
      event.type = decision_.status == 429 ? Event::Type::refusal : Event::Type::dry_run_refusal;
      event.time = now_.wall;
      event.address = facts_.address;
      event.principal = who;
      event.rule = rule;
      event.request_id = request.id;
      event.method = request.method.substr(0, longest);
      event.path = request.path.substr(0, longest);
      event.wait = std::max(decision_.retry_at - now_.steady, 0ns);
    });
  }
  if (policy().config().daemon.access_log.empty()) return;
  logged_.principal = who;
  logged_.tenant = principal != nullptr ? principal->tenant.text : "";
  logged_.tier = principal != nullptr ? principal->tier : "";
  logged_.route = plan_.route != nullptr ? plan_.route->name.text : "";
  logged_.rule = rule;
  logged_.outcome = decision_.status == 503 ? "" : name_of(decision_.outcome);
}

void Admission::end_wait() {
  if (queue_ != nullptr) std::exchange(queue_, nullptr)->fetch_sub(1, std::memory_order_relaxed);
}

void Admission::on_upstream_status(unsigned status, Now now) {
  for (const Ticket::Hold& hold : ticket_.attempts) {
    const Rule& rule = *std::ranges::find(plan_.demands, hold.rule_id, [](const Demand& each) {
                          return each.rule->id;
                        })->rule;
    settle_attempt(hold, std::ranges::count(rule.failure_statuses, status) != 0, now);
  }
  ticket_.attempts.clear();
}

// The fleet hears first, because the limiter wakes a request that may ask the fleet again.
void Admission::settle_attempt(const Ticket::Hold& attempt, bool failed, Now now) {
  claim_.settle_attempt(attempt.rule_id, failed, now.steady);
  gate_.core.limiter.settle(attempt, failed, now);
}

// About fifty pieces a second, which is smooth and still cheap.
std::size_t Admission::pace_quantum() const {
  if (ticket_.paces.empty()) return 0;
  std::uint64_t quantum = 32 << 10;
  for (const Ticket::Hold& hold : ticket_.paces)
    quantum = std::min(quantum, hold.limit.bytes_per_second / 50);
  return quantum;
}

Nanos Admission::pace(std::size_t bytes, Instant now) {
  Nanos wait{};
  for (const Ticket::Hold& hold : ticket_.paces)
    wait = std::max(wait, gate_.core.limiter.pace(hold, bytes, now));
  return wait;
}

void Admission::let_go_of_policy() {
  if (!snapshot_) return;
  // An attempt whose outcome never became known stays charged.
  for (const Ticket::Hold& attempt : ticket_.attempts) settle_attempt(attempt, true, now_);
  ticket_.attempts.clear();
  plan_.demands.clear();
  plan_.route = nullptr;
  plan_.exempt_by = ExemptBy::nothing;
  tightest_ = nullptr;
  decision_ = {};
  identification_.clear();
  snapshot_.reset();
}

void Admission::finish(const Request& request, unsigned status, unsigned upstream_status,
                       Instant started) {
  wakeup_.reset();
  attempt_wait_.end();
  end_wait();
  let_go_of_policy();
  claim_.clear();
  if (!ticket_.slots.empty()) gate_.release(ticket_.slots, now_);
  ticket_.paces.clear();
  stage_ = Stage::planning;
  if (!request.is_real() || gate_.policy().config().daemon.access_log.empty()) return;
  const Now now = Now::read();
  const Nanos duration = now.steady - started;
  gate_.meter.log(
      to_json_line({now.wall - duration, request.id, name_of(request.via, via_names),
                    request.address.value_or(Address{}), logged_.principal, logged_.tenant,
                    logged_.tier, request.method, request.host, request.path, status,
                    upstream_status, duration, logged_.route, logged_.rule, logged_.outcome}));
  logged_ = {};
}

}  // namespace edgelimit
