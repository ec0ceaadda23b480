// What requests tell SlowClients, and what it lets restrained clients do.
#include "upstream/slow_clients.h"

#include <algorithm>

namespace edgelimit {
namespace {

bool is_anonymous_upload(const SlowClients::Transfer& transfer) {
  return !transfer.client.is_customer && transfer.direction == SlowClients::Direction::upload;
}

}  // namespace

// Threads may overwrite each other's later time, and the next answer mends that.
void SlowClients::on_answer(Instant sent_at) {
  if (sent_at > answered_up_to_.load(std::memory_order_relaxed))
    answered_up_to_.store(sent_at, std::memory_order_relaxed);
}

SlowClients::Turn SlowClients::admit(Transfer& transfer, Body body, Instant now) {
  const std::scoped_lock lock(mutex_);
  const Restraint* own = restraint_of(transfer.client);
  const bool is_upload = own == nullptr || !own->covers_all_requests;
  const bool with_crowd = anonymous_uploads_restrained_until_ && !transfer.client.is_customer;
  if ((own == nullptr && !with_crowd) || (is_upload && body == Body::whole)) return Turn::free;
  transfer.direction = is_upload ? Direction::upload : Direction::download;
  // One more, so that quick requests need not wait for the downloads that it may have.
  const std::size_t turns = turns_of_one_client(transfer.direction) + (is_upload ? 0 : 1);
  if (body == Body::arriving || open_of(transfer.client) >= turns) return Turn::wait;
  // The last of the shared turns is for those who have done no harm.
  const std::size_t shared_turns = harmless(Direction::upload) / 2 + (own == nullptr ? 2 : 1);
  if (with_crowd && is_upload && anonymous_uploads_ >= shared_turns) {
    shared_turn_wanted_at_ = now;
    return Turn::wait;
  }
  transfer.sent_at = now;
  list(transfer);
  return Turn::listed;
}

void SlowClients::update(Transfer& transfer, std::optional<std::uint64_t> rate,
                         const Backend* server, Instant now) {
  const std::scoped_lock lock(mutex_);
  const bool was_listed = transfer.is_linked();
  if (!was_listed) list(transfer);
  const bool has_become_slow = rate && !transfer.rate;
  transfer.rate = rate;
  transfer.server = server;
  const Restraint* own = restraint_of(transfer.client);
  if (own == nullptr || transfer.must_end) return;
  // An upload that had no turn was sent just before its client was restrained.
  const bool needs_room = transfer.direction == Direction::upload
                              ? !was_listed && !own->covers_all_requests
                              : own->covers_all_requests && has_become_slow;
  if (needs_room && open_of(transfer.client) > turns_of_one_client(transfer.direction))
    end(transfer, now);
}

void SlowClients::list(Transfer& transfer) {
  ++open_[transfer.client.key];
  anonymous_uploads_ += is_anonymous_upload(transfer) ? 1 : 0;
  transfer.rate.reset();
  transfers_.push_back(transfer);
  has_transfers_ = true;
}

void SlowClients::remove(Transfer& transfer) {
  const std::scoped_lock lock(mutex_);
  if (!transfer.is_linked()) return;
  transfers_.erase(transfers_.iterator_to(transfer));
  anonymous_uploads_ -= is_anonymous_upload(transfer) ? 1 : 0;
  if (const auto open = open_.find(transfer.client.key); --open->second == 0) open_.erase(open);
  transfer.must_end = transfer.is_worth_logging = false;
  has_transfers_ = !transfers_.empty();
}

void SlowClients::end(Transfer& transfer, Instant now) {
  transfer.must_end = true;
  count_ending(transfer.client, now);
}

void SlowClients::count_ending(const Client& client, Instant now) {
  ++ended_;
  if (client.is_customer) last_customer_ended_ = now;
}

// A slow reader's earlier requests wait in the upstream's queue, each to take a thread in turn.
bool SlowClients::dismiss(const Overdue& request, Instant now) {
  const std::scoped_lock lock(mutex_);
  const Restraint* own = restraint_of(request.client);
  if (own == nullptr || !own->covers_all_requests || request.sent_at >= own->since) return false;
  count_ending(request.client, now);
  return true;
}

void SlowClients::on_overdue(const Overdue& request, Instant now) {
  const std::scoped_lock lock(mutex_);
  const Instant answered_up_to = answered_up_to_;
  const bool is_overtaken = request.sent_at <= answered_up_to;
  if (request.usual_time_is_known || !is_overtaken) late_at_ = now;
  if (is_overtaken) return;
  if (!stall_ || stall_->first_sent_at <= answered_up_to)
    stall_ = {.began = now, .first_sent_at = request.sent_at};
  Stall& stall = *stall_;
  stall.seen_at = now;
  if (request.last_reported_at < stall.began) ++stall.requests;
  stall.first_sent_at = std::min(stall.first_sent_at, request.sent_at);
  stall.last_sent_at = std::max(stall.last_sent_at, request.sent_at);
  if (request.usual_time_is_known) {
    stall.first_known_sent_at =
        std::min(stall.first_known_sent_at.value_or(request.sent_at), request.sent_at);
  }
  stall.hits_customer |= request.client.is_customer;
}

const SlowClients::Restraint* SlowClients::restraint_of(const Client& client) const {
  const auto found = restraints_.find(client.key);
  return found != restraints_.end() ? &found->second : nullptr;
}

std::size_t SlowClients::open_of(const Client& client) const {
  const auto found = open_.find(client.key);
  return found != open_.end() ? found->second : 0;
}

SlowClients::Report SlowClients::report() const {
  const std::scoped_lock lock(mutex_);
  return {transfers_.size(), ended_, restraints_.size(),
          anonymous_uploads_restrained_until_.has_value(), last_customer_ended_};
}

}  // namespace edgelimit
