#include "upstream/upstream_call.h"

#include <spdlog/spdlog.h>

#include "base/error.h"
#include "http/http1_syntax.h"
#include "net/socket.h"

namespace edgelimit {
namespace {

constexpr Nanos socket_retry_time = 10ms;
// A request that cannot be sent twice avoids connections that the upstream may be about to close.
constexpr Nanos max_rest_without_retry = 1s;

bool is_idempotent(std::string_view method) {
  return method == "GET" || method == "HEAD" || method == "OPTIONS" || method == "PUT" ||
         method == "DELETE" || method == "TRACE";
}

// What has run out, if that is why a connection could not be started.
std::optional<Resource> resource_behind(int code, const Endpoint& endpoint) {
  if (code == EMFILE || code == ENFILE) return Resource::descriptors;
  if (code == ENOBUFS || code == ENOMEM) return Resource::memory;
  // The same code means that this host has no address from which to reach the endpoint.
  if (code == EADDRNOTAVAIL && has_route_to(endpoint)) return Resource::ports;
  return std::nullopt;
}

void warn_rarely(Backend& backend, std::string_view what, Instant now) {
  if (backend.quiet_until.load() > now) return;
  backend.quiet_until = now + 10s;
  spdlog::warn("{} {}", backend.name(), what);
}

}  // namespace

void UpstreamCall::empty_out(std::string& bytes) {
  bytes.clear();
  if (bytes.capacity() > 2048) bytes.shrink_to_fit();
}

void UpstreamCall::treat_as_grpc(std::optional<Instant> deadline, bool waits_for_events) {
  state_.waits_for_events = waits_for_events;
  state_.is_grpc = true;
  deadline_ = deadline;
}

void UpstreamCall::start(std::shared_ptr<const UpstreamSetup> setup) {
  begin(std::move(setup), nullptr);
}

void UpstreamCall::start_privately(std::shared_ptr<const UpstreamSetup> setup,
                                   std::unique_ptr<Link> link) {
  state_.is_private = state_.fresh_only = true;
  begin(std::move(setup), std::move(link));
}

void UpstreamCall::begin(std::shared_ptr<const UpstreamSetup> setup, std::unique_ptr<Link> link) {
  const Message& request = exchange_.request;
  setup_ = std::move(setup);
  state_.chunked = is_sent_in_chunks(request);
  state_.idempotent = is_idempotent(request.head.method());
  state_.may_send_body = !request.head.has(Header::expect);
  state_.http1_only = !state_.is_grpc && (state_.is_private || wants_websocket(request));
  failure_ = {};
  connect(std::move(link));
}

void UpstreamCall::reset() {
  abandon_link();
  finished_link_.reset();
  timer_.cancel();
  setup_.reset();
  deadline_.reset();
  tried_.clear();
  empty_out(wire_);
  state_ = {};
  sent_anything_ = false;
}

// If we closed first in the orderly way, the port would stay in use for a minute, and a client
// that leaves each request could use them all up. A tunnel's last bytes must still arrive.
void UpstreamCall::abandon_link() {
  if (link_ && !state_.tunnel_shut) link_->stream.reset_on_close();
  link_.reset();
  leave_stream();
}

std::optional<UnansweredCall> UpstreamCall::take_unanswered() {
  if (!has_sent_anything() || state_.has_head) return std::nullopt;
  if (state_.on_http2) return UnansweredCall{nullptr, take_unanswered_stream()};
  if (!link_ || !link_->in.empty()) return std::nullopt;
  // An application that is waiting for the rest must learn that none will come.
  if (!state_.request_queued || state_.sent != wire_.size()) link_->stream.finish_writing();
  return UnansweredCall{std::move(link_), nullptr};
}

void UpstreamCall::give_link_back() {
  link_->stream.set_owner(nullptr);
  link_->reused = true;
  link_->use = {};
  if (state_.is_private) {
    finished_link_ = std::move(link_);
  } else {
    // What a sweep found in the queues was this request's, and must not count against later ones.
    link_->stream.forget_queues();
    pool_.put(std::move(link_), loop_.now());
  }
}

// Leaves no link if there is no backend left to try, or no socket to be had now.
void UpstreamCall::connect(std::unique_ptr<Link> link) {
  const Instant now = loop_.now();
  link_ = std::move(link);
  state_.sent = 0;
  state_.progress_at = now;
  state_.timed_out = false;
  parser_.start(exchange_.response, exchange_.request.head.method() == "HEAD");
  while (!link_ && !state_.on_http2) {
    const std::shared_ptr<Backend>& backend =
        setup_->upstreams->pick(tried_, exchange_.holding.holder(), now);
    if (!backend) break;
    if (!connect_to_backend(backend)) return;
  }
  state_.waits_until.reset();
  if (!link_) return;
  link_->stream.set_owner(&exchange_);
  state_.before_link = {link_->stream.sent(), sent_anything_};
  link_->use = Backend::Use(*link_->backend);
}

// Leaves a link or a stream, or else adds the backend to those tried. False if there is no socket
// to be had now.
bool UpstreamCall::connect_to_backend(const std::shared_ptr<Backend>& backend) {
  Http2Links* http2 = http2_links_to(backend);
  if (http2 != nullptr) {
    if (attach_stream(*http2, backend)) return true;
  } else if (state_.is_grpc) {
    warn_rarely(*backend,
                "is reached over HTTP/1.1, so a gRPC call for it was turned away; if it is a "
                "gRPC server without TLS, write h2c:// or h2c+unix:",
                loop_.now());
    tried_.push_back(backend.get());
    ++state_.lacking_http2;
    return true;
  } else if (!state_.fresh_only) {
    link_ = pool_.take(*backend, state_.idempotent ? Nanos::max() : max_rest_without_retry,
                       loop_.now());
    if (link_) return true;
  }
  if (!may_open_socket()) return false;
  Fd fd = connect_to(backend->endpoint);
  if (!fd) {
    const int code = errno;
    const std::optional<Resource> lacking = resource_behind(code, backend->endpoint);
    if (lacking || code == EAGAIN) {
      if (code == EAGAIN) backend->on_backlog_full(loop_.now());
      wait_for(lacking);
      return false;
    }
    skip_backend(backend, 502,
                 code == EACCES && backend->endpoint.is_unix()
                     ? "Permission denied; let daemon.user enter its folder and write to it"
                     : errno_text(code));
    return true;
  }
  auto link = std::make_unique<Link>(loop_, ledger_, std::move(fd), backend);
  if (backend->url.tls) {
    TlsSession session = setup_->tls_session(*backend);
    if (session && http2 != nullptr) offer_http2(*session);
    link->stream.start_tls(std::move(session));
  }
  if (http2 != nullptr) return attach_stream(*http2, backend, std::move(link));
  link_ = std::move(link);
  return true;
}

bool UpstreamCall::may_open_socket() {
  if (ledger_.pressure() == Pressure::none) return true;
  pool_.shrink(ledger_.pressure());
  Holding& holding = exchange_.holding;
  if (const auto scarce = holding.unfair_use(Pressure::reclaiming, loop_.now())) {
    ledger_.count_refusal(*scarce, loop_.now());
    state_.waits_until.reset();
    failure_.status = 503;
    return false;
  }
  const bool anonymous = holding.holder().kind == Holder::Kind::anonymous;
  if (ledger_.pressure() < (anonymous ? Pressure::principals_only : Pressure::exhausted))
    return true;
  wait_for(ledger_.scarcest());
  return false;
}

// Tries again shortly, since heavier holders are being made to give up some of the resource.
void UpstreamCall::wait_for(std::optional<Resource> resource) {
  const Instant now = loop_.now();
  if (!state_.waits_until) state_.waits_until = now + setup_->connect_timeout;
  if (now < *state_.waits_until) {
    if (resource) pool_.close_all_spare();
    timer_.wake_at(now + socket_retry_time);
    return;
  }
  if (resource) ledger_.count_refusal(*resource, now);
  state_.waits_until.reset();
  failure_.status = 503;
}

std::size_t UpstreamCall::measure(Amounts& amounts) const {
  if (state_.on_http2) return wire_.capacity() + stream_->measure(amounts);
  if (!link_) return wire_.capacity();
  footprint::add_queued(amounts, link_->stream.queued_bytes());
  if (link_->backend->url.tls) amounts.memory += footprint::tls;
  return wire_.capacity() + link_->in.capacity();
}

void UpstreamCall::skip_backend(const std::shared_ptr<Backend>& backend, unsigned status,
                                std::string_view why) {
  failure_.status = status;
  tried_.push_back(backend.get());
  if (!is_trying_http1_on(backend)) backend->on_unreachable(why, loop_.now());
}

UpstreamCall::Event UpstreamCall::establish() {
  if (link_->stream.establish()) {
    link_->established = true;
    state_.progress_at = loop_.now();
    link_->backend->on_connected();
    return Event::progress;
  }
  if (!link_->stream.failed() && !state_.timed_out) return Event::nothing;
  skip_backend(link_->backend, state_.timed_out ? 504 : 502,
               state_.timed_out ? "timed out" : link_->stream.failure());
  connect();
  return Event::progress;
}

UpstreamCall::Event UpstreamCall::advance(std::size_t room) {
  if (exchange_.response.ended && !state_.interim) return Event::nothing;
  if (is_past_deadline() && !(state_.on_http2 && stream_->answer.ended)) {
    leave_stream();
    failure_ = {504, GrpcStatus::deadline_exceeded, "The call's deadline has passed."};
    return Event::failed;
  }
  if (state_.waits_until) connect();
  if (state_.waits_until) return Event::nothing;
  if (state_.on_http2) return advance_stream(room);
  if (!link_) return give_up();
  if (!link_->established) return establish();
  if (state_.timed_out) return time_out();
  const bool sent = send();
  const Event event = state_.tunnel ? receive_tunnel(room) : receive(room);
  if (!sent && event == Event::nothing) {
    if (link_) link_->in.compact();
    return event;
  }
  state_.progress_at = loop_.now();
  return event == Event::nothing ? Event::progress : event;
}

// An upstream that stops reading may still have answered, so a failure here is left to `receive`.
bool UpstreamCall::send() {
  Stream& stream = link_->stream;
  bool progress = !state_.request_queued && take_request_body();
  // A declared length of 0 is only proven by the end of the stream.
  const bool unproven = exchange_.request.length == 0 && !state_.request_queued && !state_.tunnel;
  if (state_.sent < wire_.size() && !unproven) {
    const std::size_t written = stream.write(std::string_view(wire_).substr(state_.sent));
    state_.sent += written;
    progress |= written != 0;
    sent_anything_ |= written != 0;
  }
  const bool flushed = state_.sent == wire_.size();
  if (flushed && (state_.heard || !link_->reused || wire_.size() > max_replay_bytes)) {
    wire_.clear();
    if (!progress) empty_out(wire_);
    state_.sent = 0;
    state_.replayable = false;
  }
  if (flushed && state_.tunnel && state_.request_queued && !std::exchange(state_.tunnel_shut, true))
    stream.finish_writing();
  exchange_.to_session.wants_body =
      (flushed || unproven) && !state_.request_queued && !state_.tunnel && state_.may_send_body;
  return progress;
}

std::string_view UpstreamCall::next_piece_of_body() const {
  const Message& request = exchange_.request;
  std::string_view bytes = request.body.view().substr(0, footprint::piece_for(exchange_.holding));
  // HTTP/2 can still turn out to send more than it declared. The last byte waits for the end, so
  // that the upstream never sees such a request complete.
  const bool last = bytes.size() == request.body.size();
  if (last && !bytes.empty() && !request.ended && !state_.tunnel &&
      request.length == exchange_.client.received) {
    bytes.remove_suffix(1);
  }
  return bytes;
}

bool UpstreamCall::take_request_body() {
  Message& request = exchange_.request;
  if (state_.sent != 0 && state_.sent < wire_.size()) return false;
  const std::size_t piece = footprint::piece_for(exchange_.holding);
  if (wire_.size() - state_.sent >= piece && !request.body.empty()) return false;
  const std::string_view bytes = next_piece_of_body();
  if (state_.chunked) {
    write_chunk(wire_, bytes);
  } else {
    wire_ += bytes;
  }
  state_.may_send_body |= !bytes.empty();
  request.body.consume(bytes.size());
  state_.request_queued = request.ended && request.body.empty();
  if (state_.request_queued && state_.chunked) {
    Buffer end;
    write_last_chunk(end, request.trailers);
    wire_ += end.view();
  }
  return !bytes.empty() || state_.request_queued;
}

// Reads no more than the response has room for. The rest waits in the kernel and the upstream.
bool UpstreamCall::read_response(std::size_t at_least) {
  if (!link_->stream.may_have_input()) return false;
  if (link_->stream.is_readable()) exchange_.holding.refresh_after_growth();
  const std::size_t room = exchange_.response.body.room(footprint::piece_for(exchange_.holding));
  return link_->stream.read(link_->in, std::min(std::max(room, at_least), Buffer::high_water));
}

UpstreamCall::Event UpstreamCall::receive(std::size_t room) {
  Message& response = exchange_.response;
  if (std::exchange(state_.interim, false)) {
    response.clear();
    parser_.start(response, exchange_.request.head.method() == "HEAD");
  }
  if (link_->in.empty() && !link_->stream.may_have_input() && !link_->stream.ended())
    return Event::nothing;
  bool progress = read_response();
  state_.heard |= !link_->in.empty();
  const auto result = parser_.parse(link_->in, room);
  if (result == ResponseParser::Result::malformed || result == ResponseParser::Result::too_large) {
    return fail(502, Count::upstream_broken,
                result == ResponseParser::Result::too_large
                    ? "sent a head of over 32 KiB or 256 fields"
                    : "sent an answer that is not valid HTTP/1.1");
  }
  progress |= result == ResponseParser::Result::progress;
  // A head, or a chunk's, may be longer than that room.
  if (!progress && room != 0 && !link_->in.empty()) progress = read_response(2 * link_->in.size());
  Event event = progress ? Event::progress : Event::nothing;
  if (!state_.has_head && parser_.has_head()) event = on_head();
  if (event == Event::failed || state_.interim || state_.tunnel) return event;

  if (response.ended) {
    const bool clean = state_.request_queued && state_.sent == wire_.size() && link_->in.empty() &&
                       parser_.keeps_alive();
    if (clean) give_link_back();
    link_.reset();
  } else if (!progress && link_->stream.ended() && (room != 0 || link_->in.empty())) {
    return on_connection_lost();
  }
  return event;
}

UpstreamCall::Event UpstreamCall::on_head() {
  Message& response = exchange_.response;
  state_.may_send_body = true;
  state_.interim = response.head.status < 200 && response.head.status != 101;
  state_.has_head = !state_.interim;
  if (state_.interim) response.length.reset();
  if (state_.has_head)
    setup_->upstreams->on_answer(*link_->backend, response.head.status, exchange_.holding.holder(),
                                 loop_.now());
  if (response.head.status != 101) return Event::head;
  if (!wants_websocket(exchange_.request) || !response.head.lists(Header::upgrade, "websocket")) {
    return fail(502, Count::upstream_broken, "switched to a protocol that was not asked for");
  }
  state_.tunnel = true;
  state_.request_queued = response.ended = exchange_.request.ended = false;
  return Event::head;
}

UpstreamCall::Event UpstreamCall::receive_tunnel(std::size_t room) {
  Message& response = exchange_.response;
  const bool read = read_response();
  const std::string_view bytes = link_->in.view().substr(0, room);
  response.body += bytes;
  link_->in.consume(bytes.size());
  response.ended = link_->stream.ended() && link_->in.empty();
  return read || !bytes.empty() || response.ended ? Event::progress : Event::nothing;
}

UpstreamCall::Event UpstreamCall::on_connection_lost() {
  if (state_.has_head && !link_->stream.cut_short() && parser_.finish()) {
    link_.reset();
    return Event::progress;
  }
  // A write that waited for its batch may have failed after all.
  if (link_->stream.broke_after(state_.before_link.bytes))
    sent_anything_ = state_.before_link.sent_anything;
  // A pooled connection may have been closed just as it was taken. The request is sent again if
  // the upstream cannot have seen it, or if seeing it twice does no harm.
  if (link_->reused && !state_.heard && state_.replayable &&
      (state_.idempotent || !sent_anything_)) {
    meter_.add(Count::upstream_retries);
    // `wire_` may hold some of the body by now, in HTTP/1.1's framing.
    state_.fresh_only = state_.http1_only = true;
    connect();
    return Event::progress;
  }
  return fail(502, Count::upstream_broken, "closed the connection before its answer was complete");
}

UpstreamCall::Event UpstreamCall::time_out() {
  // A gRPC client that has not finished may be what the server is waiting for.
  const bool blames_server = !state_.is_grpc || exchange_.request.ended;
  if (!state_.has_head && blames_server) ++(link_ ? link_->backend : stream_->backend)->timeouts;
  failure_.grpc_status = GrpcStatus::deadline_exceeded;
  return fail(504, Count::upstream_timeout, "did not answer in time", blames_server);
}

// There is no backend left to try.
UpstreamCall::Event UpstreamCall::give_up() {
  if (state_.lacking_http2 != 0 && state_.lacking_http2 == tried_.size()) {
    failure_ = {501, GrpcStatus::unimplemented,
                "gRPC needs HTTP/2, and the upstream is reached over HTTP/1.1."};
  }
  meter_.add(failure_.status == 503 ? Count::overloaded : Count::upstream_unreachable);
  return Event::failed;
}

UpstreamCall::Event UpstreamCall::fail(unsigned status, Count count, std::string_view why,
                                       bool blames_server) {
  const std::shared_ptr<Backend>& backend = link_ ? link_->backend : stream_->backend;
  warn_rarely(*backend, why, loop_.now());
  if (blames_server && !state_.has_head && !is_trying_http1_on(backend))
    setup_->upstreams->on_failure(*backend, why, exchange_.holding.holder(), loop_.now());
  abandon_link();
  failure_.status = status;
  meter_.add(count);
  return Event::failed;
}

void UpstreamCall::sweep(Instant now) {
  if (is_past_deadline() && !exchange_.response.ended) exchange_.wake();
  if (link_) link_->stream.measure_queues();
  // An HTTP/2 link keeps its own time while it connects.
  if (!link_ && !(state_.on_http2 && stream_->is_started())) return;
  // A client that gets no 100 Continue goes ahead after about a second.
  if (!state_.may_send_body && now - state_.progress_at > 1s) {
    state_.may_send_body = true;
    exchange_.wake();
  }
  // Time spent waiting for the client is the client's to answer for.
  if (exchange_.to_session.wants_body || !exchange_.response.body.empty()) state_.progress_at = now;
  Nanos patience = state_.has_head ? setup_->stream_timeout : setup_->answer_timeout;
  if (state_.is_grpc) patience = grpc_patience();
  if (link_ && !link_->established) patience = setup_->connect_timeout;
  if (now - state_.progress_at <= patience) return;
  state_.timed_out = true;
  exchange_.wake();
}

}  // namespace edgelimit
