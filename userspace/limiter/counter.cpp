#include "limiter/counter.h"

#include <bit>
#include <limits>

#include "limiter/fixed.h"
#include "limiter/leaky.h"
#include "limiter/sliding.h"

namespace edgelimit {
namespace {

// A limit's window, rate or period in the 32 bits that a cell has for it. For leaky and bandwidth
// limits it is the time that one unit takes, as a float.
std::uint32_t shape_of(const Limit& limit) {
  switch (limit.kind) {
    case Kind::fixed:
    case Kind::sliding:
      return static_cast<std::uint32_t>(limit.window / 1ms);
    case Kind::leaky:
      return std::bit_cast<std::uint32_t>(static_cast<float>(limit.window.count()));
    case Kind::bandwidth:
      return std::bit_cast<std::uint32_t>(1 / static_cast<float>(limit.bytes_per_second));
    case Kind::quota:
      return static_cast<std::uint32_t>(limit.period);
    case Kind::concurrency:
      break;
  }
  return 0;
}

}  // namespace

Counter::Counter(Cell& cell, RingPool& rings, const Limit& limit, Tick now)
    : cell_(cell), rings_(rings), limit_(limit), now_(now) {
  const std::uint32_t shape = shape_of(limit);
  if (cell_.shape == shape) return;
  if (cell_.expires > now_) reshape(shape);
  cell_.shape = shape;
}

bool Counter::is_shaped_by(const Cell& cell, const Limit& limit) {
  return cell.shape == shape_of(limit);
}

void Counter::reshape(std::uint32_t shape) {
  const Nanos old_window = std::chrono::milliseconds{cell_.shape};
  switch (limit_.kind) {
    case Kind::fixed:
      cell_.expires += (limit_.window - old_window).count();
      break;
    case Kind::sliding:
      SlidingWindow::resize(cell_, rings_, std::max<Nanos>(old_window, 1ms), limit_.window, now_);
      break;
    case Kind::leaky:
    case Kind::bandwidth: {
      const double slower = std::bit_cast<float>(shape) / std::bit_cast<float>(cell_.shape);
      // A damaged file can hold any shape, a negative one or NaN included.
      const double level = slower > 0 ? static_cast<double>(cell_.expires - now_) * slower : 0;
      cell_.expires =
          now_ + static_cast<Tick>(std::min(static_cast<double>(max_window.count()), level));
      break;
    }
    case Kind::quota:
      cell_.expires = next_end();
      break;
    case Kind::concurrency:
      break;
  }
}

Reading Counter::read(std::uint32_t cost) {
  const std::uint32_t permits = limit_.permits;
  switch (limit_.kind) {
    case Kind::fixed:
    case Kind::quota:
      return FixedWindow(cell_.expires, cell_.count, now_, next_end()).read(permits, cost);
    case Kind::sliding:
      return SlidingWindow(cell_, rings_, limit_.window, now_).read(permits, cost);
    case Kind::leaky:
      return LeakyBucket(cell_.expires, limit_, now_).read(cost);
    case Kind::concurrency:
      // Nobody knows when a request in progress will end.
      return {.admits = cell_.count < permits,
              .remaining = permits - std::min(cell_.count, permits),
              .retry_after = 1s,
              .reset = 1s};
    case Kind::bandwidth:
      break;
  }
  return {};
}

void Counter::charge(std::uint32_t cost) {
  switch (limit_.kind) {
    case Kind::fixed:
    case Kind::quota:
      FixedWindow(cell_.expires, cell_.count, now_, next_end()).charge(cost);
      break;
    case Kind::sliding:
      SlidingWindow(cell_, rings_, limit_.window, now_).charge(cost);
      break;
    case Kind::leaky:
      LeakyBucket(cell_.expires, limit_, now_).charge(cost);
      break;
    case Kind::concurrency:
      ++cell_.count;
      cell_.expires = std::numeric_limits<Tick>::max();
      break;
    case Kind::bandwidth:
      break;
  }
}

void Counter::refund(std::uint32_t cost, Tick mark) {
  if (cell_.expires <= now_) return;
  switch (limit_.kind) {
    case Kind::fixed:
    case Kind::quota:
      FixedWindow(cell_.expires, cell_.count, now_, 0).refund(cost, mark);
      break;
    case Kind::sliding:
      SlidingWindow(cell_, rings_, limit_.window, now_).refund(cost, mark);
      break;
    case Kind::leaky:
      // Once the charge has drained away by itself there is nothing to give back.
      if (mark > now_) LeakyBucket(cell_.expires, limit_, now_).refund(cost);
      break;
    case Kind::concurrency:
      if (--cell_.count == 0) cell_.expires = 0;
      break;
    case Kind::bandwidth:
      break;
  }
}

// A request in progress must find its cell again, so such a cell is never evicted.
void Counter::weigh_in(std::uint32_t remaining, std::uint32_t cost) {
  const std::uint32_t permits = limit_.permits;
  cell_.load = remaining < cost || limit_.kind == Kind::concurrency
                   ? Cell::exhausted
                   : static_cast<std::uint8_t>(std::uint64_t{permits - remaining} *
                                               (Cell::exhausted - 1) / permits);
}

Tick Counter::next_end() const {
  return limit_.kind == Kind::quota ? end_of(limit_.period, now_) : now_ + limit_.window.count();
}

}  // namespace edgelimit
