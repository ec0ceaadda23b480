#include "shim/transfer_watch.h"

namespace edgelimit {
namespace {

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
    is_listed_throughout_ = transfer_.direction == SlowClients::Direction::download;
  }
  return turn != SlowClients::Turn::wait;
}

void TransferWatch::observe(const std::shared_ptr<SlowClients>& pool, const Holder& holder,
                            const Progress& progress, Instant now) {
  if (!progress.direction || !holder.has_bounds() ||
      (window_ && window_->direction != progress.direction)) {
    window_.reset();
    if (!is_listed_throughout_) unlist();
    return;
  }
  if (!window_) window_ = {*progress.direction, now, progress.bytes};
  window_->always_awaited &= progress.awaits_client;
  window_->ever_awaited |= progress.awaits_client;
  if (now - window_->began < window) return;
  const Window past = *std::exchange(window_, Window{*progress.direction, now, progress.bytes});

  // An upload counts even while the upstream does not read it, as it may be next in line there.
  const bool is_upload = past.direction == SlowClients::Direction::upload;
  if (!is_upload && !is_listed_throughout_ && !past.ever_awaited) return unlist();
  if (!listed_in_) {
    if (!is_upload && !past.always_awaited) return;
    transfer_.client = client_of(holder);
    transfer_.direction = past.direction;
    transfer_.sent_at = sent_at_;
    listed_in_ = pool;
  }
  const auto rate =
      static_cast<std::uint64_t>(static_cast<double>(progress.bytes - past.bytes) /
                                 std::chrono::duration<double>(now - past.began).count());
  listed_in_->update(transfer_, past.always_awaited ? std::optional(rate) : std::nullopt);
}

bool TransferWatch::should_report(const SlowClients& pool, Nanos waited, Instant now) const {
  return waited >= 1s && now >= next_report_ && (pool.has_transfers() || pool.restrains_anyone());
}

void TransferWatch::report_if_overdue(SlowClients& pool, const Holder& holder, Nanos waited,
                                      std::optional<Nanos> due, Instant now) {
  next_report_ = now + 250ms;
  if (waited < (due ? 1s + 4 * *due : 2s)) return;
  is_dismissed_ = pool.on_overdue(
      {client_of(holder), sent_at_, due.has_value(), std::exchange(reported_at_, now)}, now);
}

void TransferWatch::unlist() {
  if (listed_in_) std::exchange(listed_in_, nullptr)->remove(transfer_);
}

void TransferWatch::reset() {
  unlist();
  window_.reset();
  reported_at_ = {};
  is_listed_throughout_ = is_dismissed_ = false;
}

}  // namespace edgelimit
