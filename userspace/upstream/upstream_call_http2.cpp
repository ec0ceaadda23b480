// The part of a call that is over HTTP/2: which link it shares, and what becomes of its stream.
#include "upstream/upstream_call.h"

#include "http/grpc.h"
#include "upstream/http2_links.h"

namespace edgelimit {
namespace {

using Fault = Http2Stream::Fault;

// After this many, the request gets a new link to itself, so that it is first in line.
constexpr unsigned max_refusals = 3;

// Clients share a link only for requests that can do the others no harm. A body that the upstream
// leaves unread can use up the window of the whole link, and some servers close a link over a large
// head, bad binary metadata or trailers, or when many of its streams are reset.
Http2Links::Group group_for(const Exchange& exchange, std::size_t head_bytes) {
  constexpr std::size_t small_body = 16 << 10;
  constexpr std::size_t small_head = 7 << 10;
  constexpr std::size_t overhead_of_field = 32;  // RFC 9113, 6.5.2
  constexpr std::int32_t few_connections = 16;
  const Message& request = exchange.request;
  const bool harmless = request.ended && request.body.size() <= small_body &&
                        request.trailers.size() == 0 &&
                        head_bytes + overhead_of_field * request.head.size() <= small_head &&
                        exchange.holding.holder_total().connections <= few_connections &&
                        has_sound_binary_metadata(request.head);
  return harmless ? Http2Links::everyone : exchange.holding.holder().key;
}

// A window cannot be taken back, so only a holder with few streams gets wide ones.
bool may_widen_window(const Holding& holding) {
  constexpr std::int32_t few_connections = 64;
  return holding.holder_total().connections <= few_connections && !holding.should_economise();
}

void add_reason(Head& head) {
  const std::string_view reason = reason_for(head.status);
  if (!reason.starts_with('<')) head.set_reason(reason);
}

}  // namespace

// Null if the request is to go to this backend over HTTP/1.1.
Http2Links* UpstreamCall::http2_links_to(const std::shared_ptr<Backend>& backend) {
  if (state_.http1_only || (!backend->url.http2 && !backend->url.tls)) return nullptr;
  Http2Links& links = pool_.http2_links_to(backend);
  // A gRPC call has no other way, so it asks again much sooner.
  const Nanos memory = state_.is_grpc ? Nanos(1s) : Http2Links::memory;
  return links.has_declined(memory, loop_.now()) ? nullptr : &links;
}

// Whether the request is being sent over HTTP/1.1 to a server that may well speak only HTTP/2.
bool UpstreamCall::is_trying_http1_on(const std::shared_ptr<Backend>& backend) const {
  return state_.http1_only && (backend->url.http2 || backend->speaks_http2);
}

bool UpstreamCall::needs_own_link() const {
  return state_.is_private || state_.refusals >= max_refusals;
}

// Puts the stream on `link`, which is new, or else on any that has room. False if none has.
bool UpstreamCall::attach_stream(Http2Links& links, const std::shared_ptr<Backend>& backend,
                                 std::unique_ptr<Link> link) {
  if (!stream_) stream_ = std::make_unique<Http2Stream>();
  stream_->owner = &exchange_;
  const Http2Links::Group group = group_for(exchange_, wire_.size());
  if (link) {
    links.attach_to_new(*stream_, needs_own_link() ? std::nullopt : std::optional(group), loop_,
                        std::move(link), loop_.now() + setup_->connect_timeout);
  } else if (needs_own_link() || !links.attach(*stream_, group, exchange_.request.body.size())) {
    return false;
  }
  stream_->backend = backend;
  stream_->use = Backend::Use(*backend);
  state_.on_http2 = true;
  return true;
}

void UpstreamCall::leave_stream() {
  if (!std::exchange(state_.on_http2, false)) return;
  sent_anything_ |= stream_->may_have_been_acted_on();
  stream_->leave();
}

UpstreamCall::Event UpstreamCall::advance_stream(std::size_t room) {
  if (state_.timed_out) return time_out();
  const bool sent = send_on_stream();
  const Event event = receive_on_stream(room);
  if (!sent && event == Event::nothing) {
    stream_->answer.body.compact();
    return event;
  }
  state_.progress_at = loop_.now();
  return event == Event::nothing ? Event::progress : event;
}

bool UpstreamCall::send_on_stream() {
  Http2Stream& stream = *stream_;
  const Message& request = exchange_.request;
  // A declared length of 0 is only proven by the end of the stream.
  const bool unproven = request.length == 0 && !request.ended;
  bool progress = false;
  if (stream.is_started()) {
    progress = fill_upload();
    if (progress) stream.resume_upload();
  } else if (stream.can_start() && !unproven) {
    fill_upload();
    stream.start(wire_, deadline_ ? std::optional(*deadline_ - loop_.now()) : std::nullopt);
    progress = true;
  }
  // A gRPC stream may be quiet before its first message and after it, but not halfway through.
  const bool must_go_on =
      !state_.is_grpc || (exchange_.client.received != 0 && lacks_first_message());
  exchange_.to_session.wants_body =
      must_go_on && state_.may_send_body && !request.ended &&
      (unproven || (stream.is_started() && stream.upload.unsent() == 0));
  return progress;
}

bool UpstreamCall::lacks_first_message() const {
  return !state_.has_head && !exchange_.request.ended &&
         exchange_.client.received < state_.first_message_end.value_or(UINT64_MAX);
}

// The client chooses the deadline, so it lifts the timeouts only as far as the server has shown
// that the call is a real one. A server may keep a thread for a call that never sends a message.
Nanos UpstreamCall::grpc_patience() const {
  if (state_.has_head) return deadline_ ? Nanos::max() : setup_->stream_timeout;
  if (lacks_first_message() && !state_.waits_for_events) return setup_->answer_timeout;
  if (!deadline_ && exchange_.request.ended && !state_.waits_for_events)
    return setup_->answer_timeout;
  return std::max(setup_->answer_timeout, setup_->stream_timeout);
}

// What has been sent is kept while it is small, in case it must be sent again.
bool UpstreamCall::fill_upload() {
  Http2Stream::Upload& upload = stream_->upload;
  Message& request = exchange_.request;
  if (upload.unsent() != 0) return false;
  if (upload.sent > max_replay_bytes || stream_->progress.heard) {
    state_.replayable = false;
    upload.bytes.clear();
    upload.sent = 0;
    if (request.body.empty()) empty_out(upload.bytes);
  }
  if (upload.ended) return false;
  const std::string_view bytes = next_piece_of_body();
  upload.bytes += bytes;
  if (state_.is_grpc && !state_.first_message_end)
    state_.first_message_end = grpc_message_size(upload.bytes);
  state_.may_send_body |= !bytes.empty();
  request.body.consume(bytes.size());
  upload.ended = request.ended && request.body.empty();
  if (upload.ended && request.trailers.size() != 0) upload.trailers = request.trailers;
  return !bytes.empty() || upload.ended;
}

UpstreamCall::Event UpstreamCall::receive_on_stream(std::size_t room) {
  Http2Stream& stream = *stream_;
  Message& response = exchange_.response;
  Message& answer = stream.answer;
  if (std::exchange(state_.interim, false)) response.clear();
  if (!state_.has_head && (!stream.interim_heads.empty() || stream.progress.has_head))
    return take_head_from_stream();
  const std::string_view bytes = answer.body.view().substr(0, room);
  response.body += bytes;
  stream.consume(bytes.size(), may_widen_window(exchange_.holding));
  if (answer.body.empty() && answer.ended) {
    std::swap(response.trailers, answer.trailers);
    response.ended = true;
    leave_stream();
    return Event::progress;
  }
  if (!bytes.empty()) return Event::progress;
  const bool has_failed = answer.body.empty() && stream.progress.fault != Fault::none;
  return has_failed ? on_stream_fault() : Event::nothing;
}

UpstreamCall::Event UpstreamCall::take_head_from_stream() {
  Http2Stream& stream = *stream_;
  Message& response = exchange_.response;
  Message& answer = stream.answer;
  state_.may_send_body = true;
  state_.interim = !stream.interim_heads.empty();
  state_.has_head = !state_.interim;
  std::swap(response.head, state_.interim ? stream.interim_heads.front() : answer.head);
  response.head.version = 20;
  add_reason(response.head);
  if (state_.interim) {
    stream.interim_heads.erase(stream.interim_heads.begin());
    return Event::head;
  }
  // With a length, a gRPC answer that breaks off could not end in a status.
  if (!state_.is_grpc || !has_grpc_content(response.head)) response.length = answer.length;
  response.ended = answer.ended && answer.body.empty() && answer.trailers.size() == 0;
  const bool unavailable =
      response.ended && state_.is_grpc && grpc_status_in(response.head) == GrpcStatus::unavailable;
  setup_->upstreams->on_answer(*stream.backend, unavailable ? 503 : response.head.status,
                               exchange_.holding.holder(), loop_.now());
  if (response.ended) leave_stream();
  return Event::head;
}

UpstreamCall::Event UpstreamCall::on_stream_fault() {
  const Http2Stream::Progress& progress = stream_->progress;
  const std::shared_ptr<Backend>& backend = stream_->backend;
  switch (progress.fault) {
    case Fault::unreachable:
    case Fault::connect_timeout:
      failure_.status = progress.fault == Fault::connect_timeout ? 504 : 502;
      tried_.push_back(backend.get());
      return start_stream_again();
    case Fault::declined:
      return start_stream_again();
    case Fault::refused:
      if (!state_.replayable) break;
      if (needs_own_link()) {
        tried_.push_back(backend.get());
        setup_->upstreams->on_failure(*backend, progress.reason, exchange_.holding.holder(),
                                      loop_.now());
      }
      ++state_.refusals;
      return start_stream_again();
    case Fault::needs_http1:
      if (!state_.replayable || state_.is_grpc) break;
      state_.http1_only = true;
      return start_stream_again();
    case Fault::link_lost:
      // As over HTTP/1.1, it is sent once more if seeing it twice does no harm.
      if (!progress.link_was_reused || progress.heard || !state_.replayable || !state_.idempotent ||
          std::exchange(state_.has_lost_link, true))
        break;
      return start_stream_again();
    case Fault::reset:
      failure_.grpc_status = grpc_status_for_reset(progress.error_code);
      break;
    case Fault::bad_answer:
      failure_.grpc_status = GrpcStatus::internal;
      break;
    case Fault::none:
      break;
  }
  return fail(502, Count::upstream_broken, progress.reason, progress.blames_server);
}

// The body goes back into the request, since the next link may be of either version.
UpstreamCall::Event UpstreamCall::start_stream_again() {
  if (stream_->progress.head_sent) meter_.add(Count::upstream_retries);
  Buffer& body = exchange_.request.body;
  std::string& taken = stream_->upload.bytes;
  if (!taken.empty()) {
    taken += body.view();
    body.clear();
    body += taken;
  }
  leave_stream();
  connect();
  return Event::progress;
}

// Null unless the upstream has the request, has not answered, and is to be left to finish it.
std::unique_ptr<Http2Stream> UpstreamCall::take_unanswered_stream() {
  if (state_.is_grpc || !stream_->upload.ended) return nullptr;
  sent_anything_ = true;
  state_.on_http2 = false;
  return std::move(stream_);
}

}  // namespace edgelimit
