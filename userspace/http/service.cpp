#include "http/service.h"

#include <fmt/chrono.h>

#include "base/out_of_memory.h"

namespace edgelimit {
namespace {

std::string_view http_date() {
  thread_local std::time_t second = 0;
  thread_local std::string text;
  if (const std::time_t now = std::time(nullptr); now != second) {
    second = now;
    text = fmt::format("{:%a, %d %b %Y %H:%M:%S} GMT", fmt::gmtime(now));
  }
  return text;
}

}  // namespace

void Exchange::answer(unsigned status, std::string_view content_type, std::string_view body) {
  response.head.status = status;
  response.head.set_reason(reason_for(status));
  response.head.add(Header::date, "Date", http_date());
  if (!content_type.empty()) response.head.add(Header::other, "Content-Type", content_type);
  response.length = body.size();
  if (!is_bodyless()) response.body += body;
  response.ended = true;
  to_session.head_ready = true;
  to_session.wants_body = false;
}

Amounts Exchange::measure() const {
  // Any other request is all that its connection carries, and that is counted already.
  const bool counts = client.peer->shared || request.head.version == 20;
  Amounts amounts{.connections = counts ? 1 : 0, .memory = footprint::request};
  const std::size_t extra = measure_extras(amounts);
  footprint::add_buffered(amounts, request.capacity() + response.capacity() + extra);
  amounts.large_heads = std::max<std::int64_t>(
      static_cast<std::int64_t>(request.head.bytes()) - footprint::ordinary_head, 0);
  if (!has_room && !response.ended) amounts.mark_as_newcomer();
  return amounts;
}

std::optional<footprint::Eviction> Exchange::account(Instant now) {
  request.body.compact();
  response.body.compact();
  if (!holding.has_holder()) assign_holder();
  return footprint::resize(holding, measure(), now);
}

Holder HttpService::holder_of(const Peer& peer) {
  return {.key = NetworkHash{}(Network::around(peer.address, 32, 64))};
}

HttpService::Lease HttpService::open(Peer& peer, Wakeable& connection) {
  if (spare_.empty()) spare_.push_back(make_exchange());
  Lease exchange(spare_.back().release(), {this});
  spare_.pop_back();
  exchange->client = {.peer = &peer, .connection = &connection};
  return exchange;
}

// A sixteenth at a time, so that what a peak has left goes in seconds and a busy worker misses
// none.
void HttpService::shrink_spares() {
  spare_.resize(spare_.size() * 15 / 16);
}

// An exchange whose `finish` was cut short is in no state to serve again.
void HttpService::recycle(Exchange* exchange) noexcept {
  constexpr std::size_t max_spare = 256;
  std::unique_ptr<Exchange> owned(exchange);
  unless_out_of_memory([&] {
    exchange->finish();
    exchange->holding.release();
    exchange->request.clear();
    exchange->response.clear();
    exchange->to_session = {};
    exchange->woken = exchange->has_room = false;
    if (spare_.size() < max_spare) spare_.push_back(std::move(owned));
  });
}

bool StallWatch::Mark::is_overdue(bool waiting, std::uint64_t total, std::uint64_t step,
                                  Nanos timeout, Instant now) {
  if (!waiting || total - bytes >= step || time == Instant{}) *this = {total, now};
  return now - time > timeout;
}

bool StallWatch::is_stalled(const Exchange& exchange, bool can_send, const Timeouts& timeouts,
                            Instant now) {
  constexpr std::uint64_t step = 1024;
  const bool reading = exchange.to_session.wants_body && !exchange.request.ended;
  const bool sending = can_send && !exchange.response.body.empty();
  const bool slow_body =
      received_.is_overdue(reading, exchange.client.received, step, timeouts.body, now);
  return sent_.is_overdue(sending, exchange.client.sent, step, timeouts.send, now) || slow_body;
}

}  // namespace edgelimit
