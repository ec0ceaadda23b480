#pragma once

#include <semaphore>

#include "admission/attempt_wait.h"
#include "admission/identification.h"
#include "fleet/claim.h"

namespace edgelimit {

enum class Via : std::uint8_t {
  shim,
  http_hook,  // sees no response, and holds no refusal
  grpc_hook,  // leaves a leaky rule's wait to its caller, unless the request has `act_by`
  replay,     // a line of a log: counted, but not recorded
  explain,    // spends nothing either
};
constexpr std::array<std::string_view, 5> via_names{"shim", "hook", "grpc", "replay", "explain"};

// Where a front end keeps a request while it is in progress, if it does.
class Room {
 public:
  enum class Answer : std::uint8_t {
    granted,
    over_bound,  // its holder holds as much as one client may
    scarce       // its holder has more than its share of something that is running out
  };

  // Enters the request under the principal, or else under its source. It may be called again.
  virtual Answer reserve(const Principal* principal, Instant now) = 0;

 protected:
  ~Room() = default;
};

// A request, whatever brought it. The views must last until the admission is finished.
struct Request {
  Via via = Via::shim;
  std::optional<Address> address{};  // only an application that names a principal may leave it out
  std::string_view method{};
  std::string_view path{};
  std::string_view host{};
  std::string_view id{};
  std::string_view origin{};
  bool preflight = false;
  Credentials credentials{};
  // Verified by other means. It counts beside whatever the credentials prove.
  const Principal* vouched = nullptr;
  std::uint32_t cost = 0;       // if not 0, what it takes from every rule
  bool own_connection = false;  // no other client shares it, so it may be held up or closed
  Room* room = nullptr;
  // A hook's caller will not wait beyond this, so a leaky rule that needs longer refuses.
  std::optional<Instant> act_by{};
  bool explains_hook = false;  // with `Via::explain`: the rules apply as they do to a hook

  bool is_real() const { return via != Via::replay && via != Via::explain; }
};

struct Decision {
  // The status to answer with, or 0 if the request is admitted.
  unsigned status = 0;
  Outcome outcome = Outcome::passed;
  const Rule* rule = nullptr;  // the one behind the outcome, or else the tightest
  // Whom to name to the upstream. Null too if one kind of credential proves two principals.
  const Principal* principal = nullptr;
  Instant made_at{};
  Instant act_at{};    // when to forward or answer: later for a delay or a hold
  Instant retry_at{};  // of a refusal
  bool close = false;
  bool never_fits = false;    // it costs more than a whole limit, so no wait would help
  std::string_view detail{};  // for the client, in place of the usual message for the status
};

// Takes one request from its facts to a decision, and keeps what it has borrowed until `finish`.
// It is the one decision function behind the shim, every hook and `explain`, and is reusable.
class Admission final {
 public:
  // Returns a function, safe on any thread, that gets `decide` called again. It is called at most
  // once for each time that `decide` returns false.
  using Waker = Wakeup::Waker;

  Admission(Gate& gate, Waker waker) : gate_(gate), wakeup_(std::move(waker)) {}
  Admission(const Admission&) = delete;
  Admission& operator=(const Admission&) = delete;
  ~Admission() = default;

  // False if it has to wait for a credential check, the fleet or attempts in progress. A call that
  // comes too early, or after the decision, does no harm.
  bool decide(const Request& request, Now now);
  // After false: when to call `decide` again even if not woken. Only the shim's requests have one.
  std::optional<Instant> next_look() const {
    return stage_ == Stage::awaiting_attempts ? std::optional(attempt_wait_.next_look())
                                              : std::nullopt;
  }

  const Decision& decision() const { return decision_; }
  const Plan& plan() const { return plan_; }
  const Facts& facts() const { return facts_; }
  const Policy& policy() const { return *snapshot_->policy; }
  // The demand with the least left, or the one that refused. Null if no limit applies.
  const Demand* tightest() const { return tightest_; }

  // The delay or hold is over.
  void end_wait();
  // Settles the rules that count only failures. 0 means that the upstream never got the request.
  void on_upstream_status(unsigned status, Now now);
  bool has_attempts() const { return !ticket_.attempts.empty(); }
  // The most bytes to book at once, and how long they must then wait. Without bandwidth rules, 0.
  std::size_t pace_quantum() const;
  Nanos pace(std::size_t bytes, Instant now);
  // A long response must not keep a replaced policy alive. Only `pace` and `finish` may follow.
  void let_go_of_policy();
  // Logs the request, and gives back what it holds. `request` need not have been decided.
  void finish(const Request& request, unsigned status, unsigned upstream_status, Instant started);

 private:
  enum class Stage : std::uint8_t { planning, asking_fleet, awaiting_attempts, decided };

  bool prepare(const Request& request);
  void make_plan(const Request& request, std::span<const std::string> readings);
  bool reserve_room(const Request& request);
  bool ask_fleet(const Request& request);
  Verdict charge(const Request& request);
  bool await_attempts(const Demand& demand);
  void make_decision(const Verdict& verdict);
  void climb_ladder(const Request& request);
  void record(const Request& request);
  void turn_away(const Request& request, unsigned status, Count count,
                 std::string_view detail = {});
  void settle_attempt(const Ticket::Hold& attempt, bool failed, Now now);

  Gate& gate_;
  Wakeup wakeup_;
  Stage stage_ = Stage::planning;
  std::shared_ptr<const Snapshot> snapshot_;
  Now now_;
  std::string method_;
  std::string host_;
  Identification identification_{gate_, wakeup_};
  Facts facts_;
  Plan plan_;
  FleetClaim claim_;
  Ticket ticket_;
  // This node's own rules refused it or made it wait, so nothing was reserved with the fleet.
  bool stopped_here_ = false;
  AttemptWait attempt_wait_{gate_.core};
  Decision decision_;
  const Demand* tightest_ = nullptr;
  std::atomic<std::uint32_t>* queue_ =
      nullptr;  // the count of waiting requests that this one is in

  // Copies for the access log, which is written after the policy has been let go.
  struct Logged {
    std::string principal, tenant, tier, route, rule;
    std::string_view outcome;
  } logged_;
};

// An admission for a thread that can afford to block while it waits.
class BlockingAdmission {
 public:
  explicit BlockingAdmission(Core& core)
      : gate(core), admission(gate, [this] { return [woken = woken_] { woken->release(); }; }) {}

  const Decision& decide(const Request& request) {
    while (!admission.decide(request, Now::read())) woken_->acquire();
    return admission.decision();
  }

  Gate gate;
  Admission admission;

 private:
  std::shared_ptr<std::binary_semaphore> woken_ = std::make_shared<std::binary_semaphore>(0);
};

}  // namespace edgelimit
