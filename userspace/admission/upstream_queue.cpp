#include "admission/upstream_queue.h"

#include "base/out_of_memory.h"
#include "overload/overload_control.h"

namespace edgelimit {

// Holds the queue's lock, with the control brought up to the present.
class UpstreamQueue::Access {
 public:
  Access(UpstreamQueue& queue, Instant now) : Access(queue, now, std::unique_lock(queue.mutex_)) {}
  Access(UpstreamQueue& queue, Instant now, std::unique_lock<std::mutex> lock)
      : queue_(queue), lock_(std::move(lock)) {
    const Now& known = queue.maintained_at_;
    unless_out_of_memory(
        [&] { queue.control_->advance({now, known.wall + (now - known.steady)}); });
    const bool may_hold = queue.control_->may_hold();
    if (may_hold != queue.may_hold()) queue.may_hold_.store(may_hold, std::memory_order_relaxed);
  }

  OverloadControl* operator->() const { return queue_.control_.get(); }

 private:
  UpstreamQueue& queue_;
  std::unique_lock<std::mutex> lock_;
};

UpstreamQueue::UpstreamQueue()
    : control_(std::make_unique<OverloadControl>(DigestHash{}(random_digest()))) {}

UpstreamQueue::~UpstreamQueue() = default;

void UpstreamQueue::configure(const Config& config, const PoolSpec& pool, Now now) {
  const Access control(*this, now.steady);
  control->configure(
      {.acts = config.overload.enabled && config.limits.enabled && !config.limits.dry_run,
       .max_wait = config.overload.max_wait,
       .max_places = pool.max_concurrency});
  may_hold_ = control->may_hold();
}

bool UpstreamQueue::is_unused() {
  const std::scoped_lock lock(mutex_);
  return places_in_use_ == 0;
}

UpstreamQueue::Change UpstreamQueue::maintain(Now now) {
  const Access control(*this, now.steady);
  maintained_at_ = now;
  const bool shedding = control->report().last_shed > now.steady - 10s;
  if (std::exchange(shedding_, shedding) == shedding) return Change::none;
  return shedding ? Change::began_shedding : Change::ended_shedding;
}

OverloadReport UpstreamQueue::report() {
  return Access(*this, {})->report();
}

SenderStanding UpstreamQueue::standing_of(const Sender& sender) {
  return Access(*this, {})->standing_of(sender);
}

UpstreamPlace::UpstreamPlace() = default;

UpstreamPlace::UpstreamPlace(UpstreamPlace&& other) noexcept
    : queue_(std::exchange(other.queue_, nullptr)), place_(std::move(other.place_)) {}

UpstreamPlace::~UpstreamPlace() {
  release(0);
}

void UpstreamPlace::describe(UpstreamQueue& queue, const Sender& sender, std::uint64_t class_key) {
  if (!place_) place_ = std::make_unique<Place>();
  place_->sender = sender;
  place_->class_key = class_key;
  queue_ = &queue;
  ++queue.places_in_use_;
}

UpstreamPlace::Turn UpstreamPlace::ask(UpstreamQueue& queue, const Sender& sender,
                                       std::uint64_t class_key, Instant now, const Waker& waker) {
  const UpstreamQueue::Access control(queue, now);
  describe(queue, sender, class_key);
  control->ask(*place_);
  return turn(waker);
}

UpstreamPlace::Turn UpstreamPlace::look(Instant now, const Waker& waker) {
  const UpstreamQueue::Access control(*queue_, now);
  return turn(waker);
}

UpstreamPlace::Turn UpstreamPlace::turn(const Waker& waker) {
  if (place_->state != Place::State::waiting)
    return place_->state == Place::State::shed ? Turn::shed : Turn::granted;
  place_->wake = waker();
  deadline_ = place_->look_at;
  return Turn::waiting;
}

void UpstreamPlace::send(bool whole, Instant now) {
  UpstreamQueue::Access(*queue_, now)->send(*place_, whole);
}

// In a calm, most requests are enough to learn from, and no thread should wait for another.
void UpstreamPlace::send_unasked(UpstreamQueue& queue, const Sender& sender,
                                 std::uint64_t class_key, bool whole, Instant now) {
  std::unique_lock lock(queue.mutex_, std::try_to_lock);
  if (!lock) return;
  describe(queue, sender, class_key);
  UpstreamQueue::Access(queue, now, std::move(lock))->send(*place_, whole);
}

std::optional<Nanos> UpstreamPlace::due() {
  if (queue_ == nullptr) return std::nullopt;
  const std::scoped_lock lock(queue_->mutex_);
  const RequestClass* request_class = place_->request_class;
  if (request_class == nullptr || !request_class->is_known()) return std::nullopt;
  return std::chrono::duration_cast<Nanos>(request_class->due());
}

bool UpstreamPlace::is_worth_awaiting(Instant now) {
  return queue_ != nullptr && UpstreamQueue::Access(*queue_, now)->is_worth_awaiting(*place_);
}

std::optional<Nanos> UpstreamPlace::note_cancellation() {
  if (queue_ == nullptr) return std::nullopt;
  const auto usual = UpstreamQueue::Access(*queue_, {})->note_cancellation(*place_);
  return usual ? std::optional(std::chrono::duration_cast<Nanos>(*usual)) : std::nullopt;
}

bool UpstreamPlace::release(unsigned status, Instant now) noexcept {
  constexpr std::uint32_t many = 16;
  if (queue_ == nullptr) return false;
  const UpstreamQueue::Access control(*queue_, now);
  --std::exchange(queue_, nullptr)->places_in_use_;
  const bool long_poll = place_->parked && place_->request_class->parked >= many;
  place_->wake = nullptr;
  // An upstream that turns a request away has not shown how long the work takes.
  const bool turned_away = place_->state == Place::State::sent
                               ? status == 429 || (status >= 502 && status <= 504)
                               : status >= 300;
  control->release(*place_, status != 0 && !turned_away);
  return long_poll;
}

}  // namespace edgelimit
