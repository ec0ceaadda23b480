#pragma once

#include "admission/ban_check.h"
#include "admission/charger.h"
#include "admission/identification.h"
#include "admission/planner.h"
#include "admission/queuer.h"
#include "admission/recorder.h"

namespace edgelimit {

// Takes one request at a time through the phases that lead to its decision. The shim, every hook,
// `explain` and `simulate` all decide through it. It belongs to the thread of its WorkerContext,
// does no I/O, and has time passed in.
class Admission {
 public:
  // Returns a function, safe on any thread, that gets `decide` called again. That function is
  // called at most once for each time that `decide` returns false.
  using Waker = Wakeup::Waker;

  Admission(WorkerContext& worker, Waker waker) : worker_(worker), wakeup_(std::move(waker)) {}
  Admission(const Admission&) = delete;
  Admission& operator=(const Admission&) = delete;
  ~Admission() = default;

  // False if it has to wait for a credential check, the body, a place upstream, the fleet or
  // attempts in progress. A call that comes too early, or after the decision, does no harm.
  bool decide(const Request& request, Now now);
  // After false: when to call `decide` again even if not woken. Only the shim's requests have one.
  std::optional<Instant> next_look() const {
    if (stage_ == Stage::queued) return queuer_.place().deadline();
    return stage_ == Stage::awaiting_attempts ? std::optional(charger_.next_look()) : std::nullopt;
  }

  // After false: whether it is the body that it waits for. Nothing wakes it then: call `decide`
  // again once the request's fields no longer say that the body is arriving.
  BodyNeed awaited_body() const {
    return stage_ == Stage::awaiting_body ? planner_.body_need() : BodyNeed::none;
  }

  // These five are valid from the decision until `let_go_of_policy` or `finish`.
  const Decision& decision() const { return decision_; }
  const Plan& plan() const { return planner_.plan(); }
  const Facts& facts() const { return facts_; }
  std::span<const BanCheck::Finding> bans() const { return bans_.findings(); }
  const Policy& policy() const { return *snapshot_->policy; }
  // Likewise. Null unless the request has proved exactly one.
  const Principal* sole_principal() const {
    return identification_.principals().size() == 1 ? identification_.principals()[0] : nullptr;
  }

  // The decision's `act_at` has come, so the request no longer counts as delayed or held.
  void end_wait() { place_.leave(); }
  Permit& permit() { return permit_; }
  // The upstream has the request's head, and all of it if `whole`. Like the next, this must come
  // before `let_go_of_policy`.
  void on_sent(const Request& request, bool whole, Instant now);
  // The upstream has had the request for `taken`, and begins its answer. A status of 0 is none.
  void on_answer(const Request& request, unsigned status, Nanos taken, Instant now);
  Queuer::Input queuer_input(const Request& request) const;
  UpstreamPlace& upstream_place() { return queuer_.place(); }
  // What it holds for the rules that apply to it, beyond what an ordinary request does.
  std::size_t extra_memory() const;
  // For a request that may last long, so that it keeps no replaced policy in memory.
  void let_go_of_policy();
  // Gives back what the request holds, and logs it. It need not have been decided.
  void finish(const Request& request, const Ending& ending, Clock clock);

 private:
  enum class Stage : std::uint8_t {
    planning,
    awaiting_body,
    queued,
    asking_fleet,
    awaiting_attempts,
    decided
  };

  // How a phase leaves the request.
  enum class Next : std::uint8_t { go_on, wait, turned_away };

  Next screen(const Request& request, Now now);
  Next identify(const Request& request, Now now);
  Next route(const Request& request, Now now);
  Next make_room(const Request& request, Now now);
  Next read_values(const Request& request, Now now);
  Next check_bans(const Request& request, Now now);
  BanCheck::Input ban_input(const Request& request, Now now);
  Next queue(const Request& request, Now now);
  Next shed(const Request& request, Now now);
  std::optional<Verdict> charge(const Request& request, Now now);
  void conclude(const Request& request, const Verdict& verdict, Now now);
  Next turn_away(const Request& request, Action action, Now now, std::string_view detail = {});
  void stop_waiting();

  WorkerContext& worker_;
  Wakeup wakeup_;
  Stage stage_ = Stage::planning;
  std::shared_ptr<const Snapshot> snapshot_;
  Facts facts_;
  // Of the path. The thread's next request overwrites them, so each call of `screen` sets them
  // anew.
  std::span<const std::string> readings_;
  Decision decision_;
  WaitingPlace place_;  // while it is delayed or held
  Permit permit_{worker_.shared};

  Identification identification_{worker_, wakeup_};
  Planner planner_;
  BanCheck bans_{worker_};
  Queuer queuer_{worker_};
  Charger charger_{worker_.shared, wakeup_, permit_, place_};
  Recorder recorder_{worker_};
};

}  // namespace edgelimit
