#include "fleet/reservation.h"

#include "fleet/member.h"
#include "limiter/counter_key.h"

namespace edgelimit {

struct RedisReservation::Part {
  std::size_t demand;
  std::uint64_t rule_id;
  SharedCounter counter;
  SharedCounters::Wish wish;
  std::optional<Grant> grant;  // none while unanswered, or if Redis is out of reach
  bool owed = false;
  Instant matters_until{};   // once it is charged
  bool remembers = true;     // a refusal, in the cache
  bool may_be_open = false;  // a full counter may be full of attempts in progress
  bool undecided = false;    // refused, and not yet known to be full of failures

  // Redis cannot tell an attempt in progress from a failure, so failures are also added to a
  // counter of their own. It is read only to choose between waiting and refusing.
  SharedCounter failures() const { return {~counter.key, counter.owner, counter.limit}; }
  bool holds_permits() const { return grant && grant->permits != 0 && !wish.peek; }
};

// The parts that Redis must answer. Permits that arrive when nobody is waiting for them go back.
class RedisReservation::Question : public std::enable_shared_from_this<Question> {
 public:
  Question(Fleet::Member& member, std::vector<Part> parts, std::function<void()> wake)
      : member_(member), parts_(std::move(parts)), wake_(std::move(wake)), open_(parts_.size()) {}

  // On the fleet's thread, like everything but `collect`.
  void ask(Instant deadline) {
    try {
      alarm_ = std::make_unique<Alarm>(shared_from_this(), deadline);
    } catch (const std::bad_alloc&) {
      notify();
      return;
    }
    for (std::size_t i = 0; i < parts_.size(); ++i) {
      if (member_.counters.is_reachable(parts_[i].counter)) {
        ask_counter(i, parts_[i]);
      } else {
        answer(i, parts_[i], member_.loop.now());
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
  // It keeps the question alive, so that its timer is always cancelled on the fleet's thread, even
  // if an answer is lost to a failed allocation.
  struct Alarm final : Wakeable {
    Alarm(std::shared_ptr<Question> its_question, Instant deadline)
        : question(std::move(its_question)), timer(question->member_.loop, *this) {
      timer.wake_at(deadline);
    }
    void wake() override {
      const std::shared_ptr<Question> asked = question;
      asked->alarm_.reset();
      asked->notify();
    }

    std::shared_ptr<Question> question;
    Timer timer;
  };

  void ask_counter(std::size_t index, const Part& part) {
    member_.counters.take(
        part.counter, part.wish,
        [self = shared_from_this(), index, part, asked = member_.loop.now()](
            const std::optional<Grant>& grant) { self->on_counter(index, part, grant, asked); });
  }

  void on_counter(std::size_t index, Part part, const std::optional<Grant>& grant, Instant asked) {
    if (grant) part.grant = grant;
    const bool refused = grant && !grant->reading.admits;
    if (grant) part.undecided = refused && part.may_be_open;
    // A refusal must count even if the time runs out before the next answer.
    if (refused) store(index, part);
    if (refused && part.wish.peek && part.remembers) {
      // Redis announces freed permits only after it has refused a real request, and only then is
      // it safe to remember the refusal.
      part.wish.peek = false;
      ask_counter(index, part);
    } else if (refused && part.undecided) {
      ask_failures(index, part, asked);
    } else {
      part.remembers &= grant.has_value();
      answer(index, part, asked);
    }
  }

  void ask_failures(std::size_t index, Part part, Instant asked) {
    member_.counters.take(
        part.failures(), {.cost = part.wish.cost, .peek = true},
        [self = shared_from_this(), index, part, asked](const std::optional<Grant>& grant) mutable {
          // Failures that lapse much sooner than the refusal belong to an earlier window.
          part.undecided = !grant || grant->reading.admits ||
                           2 * grant->reading.retry_after < part.grant->reading.retry_after;
          self->answer(index, part, asked);
        });
  }

  // False if it comes too late.
  bool store(std::size_t index, const Part& part) {
    const std::scoped_lock lock(mutex_);
    if (!collected_) parts_[index] = part;
    return !collected_;
  }

  void answer(std::size_t index, Part part, Instant asked) {
    const bool late = !store(index, part);
    member_.cache.record(part.counter, part.wish,
                         part.remembers && !part.undecided ? part.grant : std::nullopt, asked,
                         member_.loop.now());
    if (late && part.holds_permits())
      member_.give_back(part.counter, part.wish.cost, part.grant->mark);
    if (--open_ != 0) return;
    alarm_.reset();
    notify();
  }

  void notify() {
    if (wake_) std::exchange(wake_, nullptr)();
  }

  Fleet::Member& member_;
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

RedisReservation::RedisReservation(Fleet& fleet) : member_(fleet.member_.get()) {}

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
    if (!demand.rule->fleet) continue;
    demand.sharers = 1;
    const CounterKey key(*demand.rule, facts, demand.route, demand.principal);
    Part part{i,
              demand.rule->id,
              {key.hash(member_->key_secret), key.owner(), demand.limit()},
              {.cost = demand.cost,
               .sharers = member_->sharers.load(std::memory_order_relaxed),
               .peek = purpose == Purpose::explain},
              {}};
    part.remembers = purpose != Purpose::explain;
    part.may_be_open = demand.role != Role::counted &&
                       (!overdue || member_->limiter.open_attempts().any(demand.key));
    part.grant = member_->cache.take(part.counter, part.wish, now);
    refused_ |= part.grant && !part.grant->reading.admits && !demand.rule->dry_run;
    (part.grant ? parts_ : unanswered).push_back(part);
  }
  for (Part& part : unanswered) {
    if (!refused_ && demands[part.demand].role != Role::onlooker) continue;
    // It will not be charged, so any lease that the cache wanted is left to another request.
    member_->cache.record(part.counter, part.wish, std::nullopt, now, now);
    part.wish = {.cost = part.wish.cost, .sharers = part.wish.sharers, .peek = true};
  }
  if (unanswered.empty() || (refused_ && !may_ask_though_refused(facts, now))) {
    parts_.insert(parts_.end(), unanswered.begin(), unanswered.end());
    settle(demands);
    return true;
  }
  question_ = std::make_shared<Question>(*member_, std::move(unanswered), waker());
  member_->loop.post([question = question_, deadline = now + member_->timeout.load()] {
    question->ask(deadline);
  });
  return false;
}

// A client that keeps being refused costs Redis one question a second, after its first few.
bool RedisReservation::may_ask_though_refused(const Facts& facts, Instant now) {
  static const Rule questions("(questions)",
                              {.kind = Kind::leaky, .permits = 8, .window = 1s, .delay = 7},
                              {KeyPart::principal});
  Demand demand{&questions, questions.limit.permits};
  Ticket unused;
  member_->limiter.decide(facts, {&demand, 1}, {now, {}}, Spend::permits, unused);
  return demand.charged;
}

void RedisReservation::resume(std::span<Demand> demands) {
  for (const Part& part : std::exchange(question_, nullptr)->collect()) parts_.push_back(part);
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
      demand.sharers = part.wish.sharers;
      unavailable_ |= demand.rule->fails_closed && !demand.rule->dry_run;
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
    member_->cache.owe(part.counter, part.wish.cost, part.matters_until, now);
  }
  if (alone) member_->admitted_alone.fetch_add(1, std::memory_order_relaxed);
}

void RedisReservation::settle_attempt(std::uint64_t rule_id, bool failed, Instant now) {
  for (Part& part : parts_) {
    if (part.rule_id != rule_id) continue;
    const std::uint32_t cost = part.wish.cost;
    if (!failed) {
      hand_back(part);
      if (part.owed) member_->cache.owe(part.counter, -std::int64_t{cost}, now, now);
    } else if (part.owed) {
      member_->cache.owe(part.failures(), cost, part.matters_until, now);
    } else if (part.holds_permits() && !member_->stopped) {
      const CounterCache::Settlement failure{part.failures(), cost, 0, part.matters_until};
      member_->loop.post([member = member_, failure] { member->settle(failure); });
    }
    part.grant.reset();
    part.owed = false;
  }
}

void RedisReservation::hand_back(Part& part) {
  if (part.holds_permits()) member_->give_back(part.counter, part.wish.cost, part.grant->mark);
  part.grant.reset();
}

void RedisReservation::clear() {
  if (question_) {
    for (const Part& part : std::exchange(question_, nullptr)->collect()) parts_.push_back(part);
  }
  if (!concluded_) {
    for (Part& part : parts_) hand_back(part);
  }
  parts_.clear();
  concluded_ = unavailable_ = false;
}

}  // namespace edgelimit
