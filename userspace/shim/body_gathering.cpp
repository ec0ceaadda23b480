#include "shim/body_gathering.h"

namespace edgelimit {

void BodyGathering::start() {
  key_bytes_ = 0;
  deadline_ = loop_.now() + max_time;
  ask_for_body();
}

void BodyGathering::start_for_key(std::size_t bytes, bool is_needed) {
  key_bytes_ = bytes;
  deadline_ = is_needed ? Instant::max() : loop_.now() + max_time;
  ask_for_body();
}

void BodyGathering::start_patiently() {
  start_for_key(0, true);
}

void BodyGathering::ask_for_body() {
  if (deadline_ != Instant::max()) timer_.wake_at(deadline_);
  Message& request = exchange_.request;
  if (!request.head.lists(Header::expect, "100-continue")) return;
  // The upstream is not there yet to ask for the body, so we do.
  request.head.remove_if([](const Head::Field& field) { return field.header == Header::expect; });
  if (request.ended || request.head.version == 10) return;
  exchange_.response.head.status = 100;
  exchange_.response.head.set_reason(reason_for(100));
  exchange_.to_session.head_ready = true;
}

std::size_t BodyGathering::most_bytes() const {
  const Holding& holding = exchange_.holding;
  if (holding.holder_total().buffered > holding.holder().max_buffered) return 0;
  if (key_bytes_ != 0) return key_bytes_;
  return holding.should_economise() ? max_bytes / 16 : max_bytes;
}

bool BodyGathering::is_done() {
  Message& request = exchange_.request;
  if (!request.ended && !is_full() && loop_.now() < deadline_) {
    exchange_.to_session.gathers_body = most_bytes() + 1;
    exchange_.to_session.wants_body = true;
    return false;
  }
  stop();
  // Only chunks can carry trailers.
  if (request.ended && request.trailers.size() == 0) request.length = request.body.size();
  return true;
}

void BodyGathering::stop() {
  exchange_.to_session.gathers_body = 0;
  exchange_.to_session.wants_body = false;
  timer_.cancel();
  exchange_.response.clear();
}

}  // namespace edgelimit
