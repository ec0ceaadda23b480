// Admission with nothing real around it: a clock that the test moves, a fake fleet and a fake
// verifier. It needs no root, no socket and no sleep.
#pragma once

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <deque>
#include <map>
#include <set>

#include "admission/admission.h"
#include "admission/allowance_query.h"
#include "front_end/answers.h"
#include "front_end/status.h"
#include "tests/unit/configs.h"
#include "tests/unit/rig.h"

namespace edgelimit {

// Stands for Redis and the other nodes. Each rule has one counter, whatever its key, and its window
// never ends. Answers wait for `answer_all`.
class FakeFleet final : public FleetAccess {
 public:
  static constexpr Nanos retry_after = 10min;

  std::unique_ptr<FleetReservation> make_reservation() override {
    return std::make_unique<Reservation>(*this);
  }
  void ask_for_allowances(std::shared_ptr<AllowanceQuery> query) override {
    wakers_.emplace_back([query] { query->end(); });
  }
  void count_admitted_alone() override {}
  void announce_block(Source source, Nanos duration) override {
    blocks.emplace_back(source, duration);
  }
  void announce_known(Source source) override { known.push_back(source); }

  void answer_all() {
    for (const auto& wake : std::exchange(wakers_, {})) wake();
  }

  bool reachable = true;
  std::map<std::string, std::uint32_t> spent;       // by rule, with what is only reserved
  std::vector<FleetReservation::Purpose> purposes;  // of each time that it was asked
  std::vector<bool> attempts_failed;                // of each attempt that was settled
  std::vector<std::pair<Source, Nanos>> blocks;
  std::vector<Source> known;

 private:
  class Reservation final : public FleetReservation {
   public:
    explicit Reservation(FakeFleet& fleet) : fleet_(fleet) {}

    bool begin(const Facts& /*facts*/, std::span<Demand> demands, Instant /*now*/, Purpose purpose,
               bool /*overdue*/, const std::function<std::function<void()>()>& waker) override {
      fleet_.purposes.push_back(purpose);
      for (std::size_t i = 0; i < demands.size(); ++i) {
        if (demands[i].rule->fleet) parts_.push_back(ask(i, demands[i], purpose));
      }
      fleet_.wakers_.push_back(waker());
      return false;
    }
    void resume(std::span<Demand> demands) override {
      for (const Part& part : parts_) {
        demands[part.demand].settled = part.reading;
        unavailable_ |= !part.reading && demands[part.demand].rule->fails_closed;
      }
    }
    bool is_unavailable() const override { return unavailable_; }
    void conclude(std::span<const Demand> demands, Instant /*now*/) override {
      std::erase_if(parts_, [&](const Part& part) { return demands[part.demand].charged; });
      clear();
    }
    void settle_attempt(std::uint64_t /*rule_id*/, bool failed, Instant /*now*/) override {
      fleet_.attempts_failed.push_back(failed);
    }
    void settle_cost(std::uint64_t /*rule_id*/, std::int64_t /*cost*/, Instant /*now*/) override {}
    void clear() override {
      for (const Part& part : std::exchange(parts_, {})) fleet_.spent[part.rule] -= part.reserved;
      unavailable_ = false;
    }

   private:
    struct Part {
      std::size_t demand;
      std::string rule;
      std::optional<Reading> reading{};  // none if the fleet was out of reach
      std::uint32_t reserved = 0;
    };

    Part ask(std::size_t index, const Demand& demand, Purpose purpose) {
      Part part{index, demand.rule->name};
      if (!fleet_.reachable) return part;
      std::uint32_t& taken = fleet_.spent[part.rule];
      const std::uint32_t remaining = demand.permits - taken;
      part.reading = Reading{demand.cost <= remaining, remaining, retry_after, retry_after};
      if (part.reading->admits && purpose == Purpose::reserve) part.reserved = demand.cost;
      taken += part.reserved;
      return part;
    }

    FakeFleet& fleet_;
    std::vector<Part> parts_;
    bool unavailable_ = false;
  };

  std::vector<std::function<void()>> wakers_;
};

// Stands for an application's verify URL. A check is pending until `answer_all`, and its answer is
// then remembered for good.
class FakeVerifier final : public Verifier {
 public:
  Identity identify(const Credential& credential, Now /*now*/,
                    Requester& requester) const override {
    const std::string value(credential.value);
    if (value.empty()) return {};
    if (answered_.contains(value)) {
      const auto user = users.find(value);
      if (user == users.end()) return {};
      return Identity::of(std::make_shared<Principal>(Principal{Name(user->second)}));
    }
    if (!has_capacity) return {.unchecked = true};
    if (!requester.may_wait()) return {};
    if (std::ranges::count(checks, value) == 0) {
      if (!requester.take_check()) return {};
      checks.push_back(value);
    }
    wakers_.push_back(requester.waker());
    return {.pending = true};
  }
  bool has_verified_alone(const Credential& /*cookie*/) const override { return false; }

  void answer_all() {
    answered_.insert(checks.begin(), checks.end());
    for (const auto& wake : std::exchange(wakers_, {})) wake();
  }

  std::map<std::string, std::string> users;  // principals by credential
  bool has_capacity = true;
  mutable std::vector<std::string> checks;  // the credentials whose check has been started

 private:
  std::set<std::string> answered_;
  mutable std::vector<std::function<void()>> wakers_;
};

// A [[key]] whose secret is its id.
inline std::string key_table(std::string_view id, std::string_view more = "") {
  return fmt::format("[[key]]\nid = '{}'\nsha256 = '{}'\n{}\n", id, to_hex(sha256(id)), more);
}

inline std::string rule_table(std::string_view name, std::string_view lines) {
  return fmt::format("[[rule]]\nname = '{}'\n{}\n", name, lines);
}

inline std::string per_minute(std::uint32_t limit) {
  return fmt::format("fixed = {{ limit = {}, window = '1m' }}\n", limit);
}

inline Credentials api_key_of(std::string_view key) {
  return {key, "", ""};
}

inline Credentials cookies_of(std::string_view cookies) {
  return {"", "", cookies};
}

inline Address address_of(std::string_view text) {
  return Address::parse(text).value();
}

// The status of a request that has no decision yet.
constexpr int waiting = 0;
using Statuses = std::vector<int>;

// One request, kept as a front end would keep it.
struct Call {
  Call(WorkerContext& worker, const Request& its_request)
      : request(its_request), admission(worker, [this] { return [this] { ++wakes; }; }) {}

  const Decision& decision() const { return admission.decision(); }
  int status() const { return decided ? static_cast<int>(status_of(decision())) : waiting; }
  // Whom the upstream is told of.
  std::string principal() const {
    return decision().principal != nullptr ? decision().principal->id.text : "nobody";
  }
  // A header that we put in the client's answer, or "none".
  std::string header(std::string_view name) const {
    Head head;
    if (decision().admits()) {
      add_limit_headers(admission, decision().made_at, head);
    } else {
      compose_refusal(admission, request, decision().made_at, head);
    }
    std::string value;
    return head.joined(name, value).empty() ? "none" : value;
  }

  Request request;
  Admission admission;
  int wakes = 0;
  bool decided = false;
};

class AdmissionRig : public testing::Test {
 protected:
  AdmissionRig() { shared.fleet = &fleet; }

  // Puts a configuration in force, as a start or a reload does.
  void configure(std::string_view text) {
    const auto policy = std::make_shared<Policy>(config_of(text), Adjustments{}, rig.now.wall);
    shared.snapshots.publish(std::make_shared<Snapshot>(Snapshot{
        policy, verifier, shared.upstream_queues.for_pools_of(policy->config(), rig.now)}));
    const Config& config = policy->config();
    rig.limiter().sources().configure(config.limits.unauthenticated_per_minute,
                                      config.kernel.block_after, rig.now.steady);
    if (!worker) worker.emplace(shared);
  }

  // Begins a request and asks for its decision once. What `request` leaves out is a GET of /x,
  // which no default limit covers, from `client(0)`.
  Call& send(Request request = {}) {
    if (!request.address) request.address = client(0).address;
    if (request.method.empty()) request.method = "GET";
    if (request.path.empty()) request.path = "/x";
    Call& call = calls.emplace_back(*worker, request);
    decide_again(call);
    return call;
  }

  int decide_again(Call& call) {
    call.decided = call.admission.decide(call.request, rig.now);
    return call.status();
  }

  // Like `send`, but the verifier and the fleet answer what it waits for.
  Call& send_and_wait(const Request& request = {}) {
    Call& call = send(request);
    verifier->answer_all();
    decide_again(call);
    fleet.answer_all();
    decide_again(call);
    return call;
  }

  // The requests stay in progress.
  Statuses statuses(int count, const Request& request = {}) {
    Statuses all;
    while (count-- > 0) all.push_back(send_and_wait(request).status());
    return all;
  }

  int admitted_of(int count, const Request& request = {}) {
    return static_cast<int>(std::ranges::count(statuses(count, request), 200));
  }

  static void finish(Call& call) { call.admission.finish(call.request, {}, Now::read); }

  void finish_with(Call& call, unsigned upstream_status) {
    call.admission.permit().settle_attempts(upstream_status, rig.now);
    finish(call);
  }

  // What `explain` says that a rule has left for the usual request.
  std::uint32_t remaining(std::string_view rule) {
    for (const Demand& demand : send_and_wait({.via = Via::explain}).admission.plan().demands) {
      if (demand.rule->name == rule) return demand.reading.remaining;
    }
    throw std::logic_error("the rule does not apply");
  }

  std::uint32_t strikes() {
    return rig.limiter().sources().find(client(0).source).value_or(el_source{}).strikes;
  }
  Totals totals() { return shared.telemetry.totals(); }
  std::uint64_t requests_with(Outcome outcome) {
    return totals().by_outcome().at(static_cast<std::size_t>(outcome));
  }

  Rig rig{1024};
  FakeFleet fleet;
  std::shared_ptr<FakeVerifier> verifier = std::make_shared<FakeVerifier>();
  SharedState shared{rig.limiter()};
  std::optional<WorkerContext> worker;
  std::deque<Call> calls;
};

}  // namespace edgelimit
