#include "fleet/reservation.h"

#include "fleet/fleet_state.h"
#include "limiter/counter_key.h"

namespace edgelimit {

// The part of a reservation that concerns one fleet rule's counter.
struct RedisReservation::Part {
  std::size_t demand;
  std::uint64_t rule_id;
  SharedCounter counter;
  SharedCounters::PermitRequest wanted;
  std::optional<Grant> grant;  // none while unanswered, or if Redis is out of reach
  bool owed = false;
  Instant matters_until{};   // once charged: when its window has passed
  bool remembers = true;     // whether a refusal may be kept in the cache
  bool may_be_open = false;  // a full counter may be full of attempts in progress
  bool undecided = false;    // refused, and not yet known to be full of failures

  // Redis cannot tell an attempt in progress from a failure, so failures are also added to a
  // counter of their own. It is read only to choose between waiting and refusing.
  SharedCounter failures() const {
    SharedCounter inverse = counter;
    inverse.key = ~counter.key;
    return inverse;
  }
  bool holds_permits() const { return grant && grant->permits != 0 && !wanted.peek; }
};

// Asks Redis for the parts that the cache could not answer, and wakes the request when all are
// answered or the time is up. Permits that arrive when nobody is waiting for them go back.
class RedisReservation::Query : public std::enable_shared_from_this<Query> {
 public:
  Query(Fleet::State& fleet, std::vector<Part> parts, std::function<void()> wake)
      : fleet_(fleet), parts_(std::move(parts)), wake_(std::move(wake)), open_(parts_.size()) {}

  // Every member but `collect` runs on the fleet's thread.
  void ask(Instant deadline) {
    try {
      alarm_ = std::make_unique<Alarm>(shared_from_this(), deadline);
    } catch (const std::bad_alloc&) {
      notify();
      return;
    }
    for (std::size_t i = 0; i < parts_.size(); ++i) {
      if (fleet_.counters.is_reachable(parts_[i].counter)) {
        ask_counter(i, parts_[i]);
      } else {
        answer(i, parts_[i], fleet_.loop.now());
      }
    }
  }

  // The answers so far. Later ones are not wanted.
  std::vector<Part> collect() {
    const std::scoped_lock lock(mutex_);
    collected_ = true;
    return parts_;
  }

 private:
  // It keeps the query alive, so that its timer is always cancelled on the fleet's thread, even
  // if an answer is lost to a failed allocation.
  struct Alarm final : Wakeable {
    Alarm(std::shared_ptr<Query> its_query, Instant deadline)
        : query(std::move(its_query)), timer(query->fleet_.loop, *this) {
      timer.wake_at(deadline);
    }
    void wake() override {
      const std::shared_ptr<Query> asked = query;
      asked->alarm_.reset();
      asked->notify();
    }

    std::shared_ptr<Query> query;
    Timer timer;
  };

  void ask_counter(std::size_t index, const Part& part) {
    fleet_.counters.take(
        part.counter, part.wanted,
        [self = shared_from_this(), index, part, asked = fleet_.loop.now()](
            const std::optional<Grant>& grant) { self->on_counter(index, part, grant, asked); });
  }

  void on_counter(std::size_t index, Part part, const std::optional<Grant>& grant, Instant asked) {
    if (grant) part.grant = grant;
    const bool refused = grant && !grant->reading.admits;
    if (grant) part.undecided = refused && part.may_be_open;
    // A refusal must count even if the time runs out before the next answer.
    if (refused) store(index, part);
    if (refused && part.wanted.peek && part.remembers) {
      // Redis announces freed permits only after it has refused a real request, and only then is
      // it safe to remember the refusal.
      part.wanted.peek = false;
      ask_counter(index, part);
    } else if (refused && part.undecided) {
      ask_failures(index, part, asked);
    } else {
      part.remembers &= grant.has_value();
      answer(index, part, asked);
    }
  }

  void ask_failures(std::size_t index, Part part, Instant asked) {
    fleet_.counters.take(
        part.failures(), {.cost = part.wanted.cost, .peek = true},
        [self = shared_from_this(), index, part, asked](const std::optional<Grant>& grant) mutable {
          // Failures that lapse much sooner than the refusal belong to an earlier window.
          part.undecided = !grant || grant->reading.admits ||
                           2 * grant->reading.retry_after < part.grant->reading.retry_after;
          self->answer(index, part, asked);
        });
  }

  // Keeps an answer for `collect`. False if that has been called already.
  bool store(std::size_t index, const Part& part) {
    const std::scoped_lock lock(mutex_);
    if (!collected_) parts_[index] = part;
    return !collected_;
  }

  void answer(std::size_t index, Part part, Instant asked) {
    const bool late = !store(index, part);
    fleet_.cache.record(part.counter, part.wanted,
                        part.remembers && !part.undecided ? part.grant : std::nullopt, asked,
                        fleet_.loop.now());
    if (late && part.holds_permits())
      fleet_.give_back(part.counter, part.wanted.cost, part.grant->mark);
    if (--open_ != 0) return;
    alarm_.reset();
    notify();
  }

  void notify() {
    if (wake_) std::exchange(wake_, nullptr)();
  }

  Fleet::State& fleet_;
  std::mutex mutex_;
  std::vector<Part> parts_;
  bool collected_ = false;
  std::function<void()> wake_;
  std::size_t open_;
  std::unique_ptr<Alarm> alarm_;
};

std::unique_ptr<FleetReservation> Fleet::make_reservation() {
  return std::make_unique<RedisReservation>(*this);
}

RedisReservation::RedisReservation(Fleet& fleet) : fleet_(fleet.state_.get()) {}

RedisReservation::~RedisReservation() {
  clear();
}

bool RedisReservation::begin(const Facts& facts, std::span<Demand> demands, Instant now,
                             Purpose purpose, bool overdue,
                             const std::function<std::function<void()>()>& waker) {
  refused_ = purpose == Purpose::find_refusals;
  std::vector<Part> unanswered;
  for (std::size_t i = 0; i < demands.size(); ++i) {
    Demand& demand = demands[i];
    if (!demand.rule->fleet || demand.account != nullptr || demand.role == Role::reader) continue;
    demand.sharers = 1;
    const CounterKey key = demand.counter_key(facts);
    Part part{i,
              demand.rule->id,
              {key.hash(fleet_->key_secret), key.common_owner(), demand.limit(), demand.chosen,
               demand.rule->id, facts.principal == nullptr && key.owner() != 0},
              {.cost = demand.cost,
               .sharers = fleet_->sharers.load(std::memory_order_relaxed),
               .peek = purpose == Purpose::explain},
              {}};
    part.remembers = purpose != Purpose::explain;
    part.may_be_open = !demand.rule->failure_statuses.empty() &&
                       (!overdue || fleet_->limiter.open_attempts().any(demand.key));
    part.grant = fleet_->cache.take(part.counter, part.wanted, now);
    refused_ |= part.grant && !part.grant->reading.admits && !demand.rule->dry_run;
    (part.grant ? parts_ : unanswered).push_back(part);
  }
  for (Part& part : unanswered) {
    if (!refused_ && demands[part.demand].role != Role::onlooker) continue;
    // It will not be charged, so any lease that the cache wanted is left to another request.
    fleet_->cache.record(part.counter, part.wanted, std::nullopt, now, now);
    part.wanted = {.cost = part.wanted.cost, .sharers = part.wanted.sharers, .peek = true};
  }
  if (unanswered.empty() || (refused_ && !may_ask_though_refused(facts, now))) {
    parts_.insert(parts_.end(), unanswered.begin(), unanswered.end());
    settle(demands);
    return true;
  }
  query_ = std::make_shared<Query>(*fleet_, std::move(unanswered), waker());
  fleet_->loop.post(
      [query = query_, deadline = now + fleet_->timeout.load()] { query->ask(deadline); });
  return false;
}

// A client that keeps being refused costs Redis one query a second, after its first few.
bool RedisReservation::may_ask_though_refused(const Facts& facts, Instant now) {
  static const Rule queries("(questions)",
                            {.kind = Kind::leaky, .permits = 8, .window = 1s, .delay = 7},
                            key_parts::principal);
  Demand demand{&queries, queries.limit.permits};
  Ticket unused;
  fleet_->limiter.decide(facts, {&demand, 1}, {now, {}}, Spend::permits, unused);
  return demand.charged;
}

void RedisReservation::resume(std::span<Demand> demands) {
  for (const Part& part : std::exchange(query_, nullptr)->collect()) parts_.push_back(part);
  settle(demands);
}

void RedisReservation::settle(std::span<Demand> demands) {
  for (const Part& part : parts_) {
    Demand& demand = demands[part.demand];
    if (part.grant) {
      demand.settled = part.grant->reading;
      demand.undecided = part.undecided;
      demand.settled->admits |= part.undecided;
    } else if (refused_) {
      assume_room(demand);
    } else {
      demand.settled.reset();
      demand.sharers = part.wanted.sharers;
      unavailable_ |=
          demand.rule->fails_closed && !demand.rule->dry_run && demand.role != Role::recorded;
    }
  }
}

void RedisReservation::conclude(std::span<const Demand> demands, Instant now) {
  concluded_ = true;
  bool alone = false;
  for (Part& part : parts_) {
    if (!demands[part.demand].charged) {
      hand_back(part);
      continue;
    }
    const Limit& limit = part.counter.limit;
    part.matters_until = now + (limit.kind == Kind::leaky ? limit.window * limit.permits
                                                          : demands[part.demand].reading.reset);
    if (part.grant) continue;
    alone = part.owed = true;
    fleet_->cache.owe(part.counter, part.wanted.cost, part.matters_until, now);
  }
  if (alone) fleet_->admitted_alone.fetch_add(1, std::memory_order_relaxed);
}

void RedisReservation::settle_attempt(std::uint64_t rule_id, bool failed, Instant now) {
  for (Part& part : parts_) {
    if (part.rule_id != rule_id) continue;
    const std::uint32_t cost = part.wanted.cost;
    if (!failed) {
      hand_back(part);
      if (part.owed) fleet_->cache.owe(part.counter, -std::int64_t{cost}, now, now);
    } else if (part.owed) {
      fleet_->cache.owe(part.failures(), cost, part.matters_until, now);
    } else if (part.holds_permits() && !fleet_->stopped) {
      const CounterCache::Settlement failure{part.failures(), cost, 0, part.matters_until};
      fleet_->loop.post([fleet = fleet_, failure] { fleet->settle(failure); });
    }
    part.grant.reset();
    part.owed = false;
  }
}

void RedisReservation::settle_cost(std::uint64_t rule_id, std::int64_t cost, Instant now) {
  for (Part& part : parts_) {
    if (part.rule_id != rule_id || (!part.owed && !part.holds_permits())) continue;
    const std::int64_t excess = cost - part.wanted.cost;
    if (excess > 0) {
      fleet_->cache.owe(part.counter, cell_debt(part.counter.limit, excess), part.matters_until,
                        now);
    } else if (part.owed) {
      fleet_->cache.owe(part.counter, excess, now, now);
    } else if (excess < 0) {
      fleet_->give_back(part.counter, static_cast<std::uint32_t>(-excess), part.grant->mark);
    }
    part.grant.reset();
    part.owed = false;
  }
}

void RedisReservation::hand_back(Part& part) {
  if (part.holds_permits()) fleet_->give_back(part.counter, part.wanted.cost, part.grant->mark);
  part.grant.reset();
}

void RedisReservation::clear() {
  if (query_) {
    for (const Part& part : std::exchange(query_, nullptr)->collect()) parts_.push_back(part);
  }
  if (!concluded_) {
    for (Part& part : parts_) hand_back(part);
  }
  parts_.clear();
  concluded_ = unavailable_ = false;
}

}  // namespace edgelimit
