#include "shim/transfer_watch.h"

namespace edgelimit {
namespace {

// A rate is that of the last one to two of these.
constexpr Nanos rate_span = 5s;
// The kernel takes a download's bytes in large steps, so a shorter silence means nothing.
constexpr Nanos least_download_span = 3s;
constexpr Nanos time_to_become_download = 2500ms;

SlowClients::Client client_of(const Holder& holder) {
  return {holder.key, holder.kind != Holder::Kind::anonymous};
}

}  // namespace

bool TransferWatch::may_send(const std::shared_ptr<SlowClients>& pool, const Holder& holder,
                             SlowClients::Body body, Instant now) {
  if (listed_in_ || !pool->restrains_anyone() || !holder.has_bounds()) return true;
  transfer_.client = client_of(holder);
  const SlowClients::Turn turn = pool->admit(transfer_, body, now);
  if (turn == SlowClients::Turn::listed) {
    listed_in_ = pool;
    if (transfer_.direction == SlowClients::Direction::download)
      keeps_turn_until_ = now + time_to_become_download;
  }
  return turn != SlowClients::Turn::wait;
}

void TransferWatch::observe(const std::shared_ptr<SlowClients>& pool, const Holder& holder,
                            const Progress& progress, Instant now) {
  const bool keeps_turn = now < keeps_turn_until_;
  // A download is measured from when the buffers on its way are full.
  const bool is_watched =
      window_ ? window_->direction == progress.direction
              : progress.direction == SlowClients::Direction::upload || progress.awaits_client;
  if (!progress.direction || !is_watched || !holder.has_bounds()) {
    window_.reset();
    if (!keeps_turn) unlist();
    return;
  }
  const SlowClients::Direction direction = *progress.direction;
  const bool is_upload = direction == SlowClients::Direction::upload;
  if (!window_) {
    window_ = {direction, now};
    marks_.fill({now, progress.bytes});
  }
  window_->always_awaited &= progress.awaits_client;
  window_->ever_awaited |= progress.awaits_client;
  if (now - window_->began < window) return;
  const Window past = *std::exchange(window_, Window{direction, now});

  // An upload counts even while the upstream does not read it, as it may be next in line there.
  if (!is_upload && !(listed_in_ ? past.ever_awaited : past.always_awaited)) {
    window_.reset();
    return;
  }
  if (transfer_.direction != direction) unlist();
  if (!listed_in_) {
    transfer_.client = client_of(holder);
    transfer_.direction = direction;
    transfer_.sent_at = sent_at_;
    listed_in_ = pool;
  }
  const std::uint64_t speed = rate(direction, {now, progress.bytes});
  listed_in_->update(transfer_, past.always_awaited ? std::optional(speed) : std::nullopt,
                     progress.server, now);
}

std::uint64_t TransferWatch::rate(SlowClients::Direction direction, Mark present) {
  if (present.time - marks_[1].time >= rate_span) marks_ = {marks_[1], present};
  const Nanos span = present.time - marks_[0].time;
  const std::uint64_t measured =
      (present.bytes - marks_[0].bytes) * 1000 / static_cast<std::uint64_t>(span / 1ms);
  const bool is_too_early =
      direction == SlowClients::Direction::download && span < least_download_span;
  return is_too_early ? std::max(measured, SlowClients::crawl_bytes) : measured;
}

bool TransferWatch::should_report(const SlowClients& pool, Nanos waited, Instant now) const {
  return waited >= 1s && now >= next_report_ && (pool.has_transfers() || pool.restrains_anyone());
}

void TransferWatch::report_if_overdue(SlowClients& pool, const Holder& holder, Nanos waited,
                                      std::optional<Nanos> due, Instant now) {
  next_report_ = now + 250ms;
  if (waited < (due ? 1s + 4 * *due : 2s)) return;
  const SlowClients::Overdue request{client_of(holder), sent_at_, due.has_value(),
                                     std::exchange(reported_at_, now)};
  is_dismissed_ = pool.dismiss(request, now);
  if (!is_dismissed_) pool.on_overdue(request, now);
}

void TransferWatch::report_unanswered(SlowClients& pool, const Holder& holder, Nanos waited,
                                      Instant now) {
  if (waited >= 250ms && pool.has_transfers())
    pool.on_overdue({client_of(holder), sent_at_, false, reported_at_}, now);
}

void TransferWatch::unlist() {
  if (listed_in_) std::exchange(listed_in_, nullptr)->remove(transfer_);
}

void TransferWatch::reset() {
  unlist();
  window_.reset();
  reported_at_ = keeps_turn_until_ = {};
  is_dismissed_ = false;
}

}  // namespace edgelimit
