#include "shim/proxy_exchange.h"

#include "admission/penalties.h"
#include "front_end/answers.h"
#include "front_end/client_address.h"
#include "shim/forwarding.h"
#include "shim/https_redirect.h"
#include "shim/usage_answer.h"

namespace edgelimit {
namespace {

// A connection's next turns go by its last request: principals first, then anonymous clients, then
// those that were turned away or shed.
Lane lane_after(const Decision& decision) {
  if (decision.outcome == Outcome::shed ||
      (!decision.admits() && decision.action != Action::overloaded))
    return Lane::third;
  return decision.principal != nullptr ? Lane::first : Lane::second;
}

// Whether other clients may be using the same connection, even if the peer is not trusted.
bool is_from_proxy(const Peer& peer, const Head& request) {
  return peer.shared || request.has(Header::forwarded_for) || request.has(Header::forwarding);
}

}  // namespace

ProxyExchange::ProxyExchange(ShimService& service)
    : AdmittingExchange(service.loop, service.worker),
      service_(service),
      gathering_(service.loop, *this),
      call_(service.loop, service.pool, service.worker.shared.ledger, service.worker.meter, *this) {
}

void ProxyExchange::start() {
  thread_local std::string space;
  const Head& head = request.head;
  Peer& peer = *client.peer;
  is_grpc_ = is_grpc_call(head);
  // A reload may have changed whom we trust.
  peer.shared = worker_.policy().is_trusted_proxy(peer.address);
  read_request(Via::shim, head.method(), peer.shared);
  const std::string_view chain = head.joined(Header::forwarded_for, ",", space);
  if (peer.shared) {
    admission_request_.address = client_named_by(peer.address, chain, head, worker_, loop_.now());
  } else {
    admission_request_.address = peer.address;
    admission_request_.own_connection =
        !watch_untrusted_peer(peer.address, chain, head, worker_, loop_.now());
  }

  const std::optional<Target> target =
      client.fault == 0 ? Target::parse(head.target()) : std::nullopt;
  if (!target) {
    worker_.meter.add(Count::malformed);
    admission_request_.method = {};
    // Any other fault ends the connection.
    if (client.fault == 0 || (head.version == 20 && client.fault != 400)) strike_uncounted();
    turn_away(client.fault);
    return;
  }
  admission_request_.path = target->path;
  admission_request_.host = target->authority.empty() ? head.get(Header::host) : target->authority;
  if (service_.setup()->config.redirect_to_https && redirect_to_https()) return;
  // The rules must see the host that the upstream will.
  if (admission_request_.host.empty())
    admission_request_.host = default_host_ =
        service_.setup()->config.pools.back().servers.front().authority;
  admission_request_.reads_usage = target->path == worker_.policy().config().responses.usage_path;
  admission_request_.is_forwarded = !admission_request_.reads_usage;
  admission_request_.vouched = certificate_principal();
  begin_admission();
}

// It comes before admission, or a client that follows it would spend two permits. A denied
// source is left to admission, for its 403.
bool ProxyExchange::redirect_to_https() {
  if (!needs_https(request.head, *client.peer, admission_request_.path)) return false;
  if (Penalties(worker_, worker_.policy()).denies(*admission_request_.address, Now::read().wall))
    return false;
  strike_uncounted();
  std::string_view query = request.head.target();
  take_until(query, '?');
  const std::optional<std::string> location = https_location(
      service_.setup()->config, admission_request_.host, admission_request_.path, query);
  worker_.meter.add(location ? Count::redirected : Count::malformed);
  if (!location) {
    turn_away(400, "This service needs HTTPS, and the request names no valid host.");
    return true;
  }
  response.head.add(Header::other, "Location", *location);
  answer(308, {}, {});
  tell_grpc_client(grpc_status_for(308), "This service needs TLS.");
  return true;
}

void ProxyExchange::strike_uncounted() {
  to_session.close |=
      Penalties(worker_, worker_.policy()).strike_uncounted(admission_request_, Now::read());
  if (admission_request_.own_connection) client.peer->lane = Lane::third;
}

// A proxy's certificate says nothing about the clients behind it.
const Principal* ProxyExchange::certificate_principal() {
  Peer& peer = *client.peer;
  if (!peer.certificate || peer.shared) return nullptr;
  auto& principal = ShimService::state_of(peer).certificate;
  if (!principal)
    principal = std::make_shared<Principal>(
        Principal{Name(std::string(certificate_prefix) + *peer.certificate)});
  return principal.get();
}

void ProxyExchange::act(const Decision& decision) {
  if (admission_request_.own_connection) client.peer->lane = lane_after(decision);
  if (!decision.admits()) {
    stage_ = Stage::over;
    to_session.close |= decision.close;
    answer(status_of(decision), {},
           compose_refusal(admission_, admission_request_, loop_.now(), response.head));
    tell_grpc_client(grpc_status_for(status_of(decision)), refusal_detail(admission_));
    return;
  }
  if (admission_request_.reads_usage) return answer_with_usage();
  stage_ = Stage::gathering;
  if (is_sent_in_chunks(request) && !is_grpc_) {
    gathering_.start();
  } else {
    forward_unless_restrained();
  }
}

void ProxyExchange::answer_with_usage() {
  stage_ = Stage::over;
  const Principal* principal = admission_.sole_principal();
  const std::string_view method = admission_request_.method;
  const bool may_read = method == "GET" || method == "HEAD";
  if (!admission_request_.preflight && (principal == nullptr || !may_read)) {
    answer_error(principal == nullptr ? 401 : 405);
    return response.head.add(Header::other, principal == nullptr ? "WWW-Authenticate" : "Allow",
                             principal == nullptr ? "Bearer" : "GET, HEAD");
  }
  Head& head = response.head;
  add_limit_headers(admission_, loop_.now(), head);
  head.add(Header::other, "Cache-Control", "no-store");
  head.add(Header::request_id, "X-Request-ID", admission_request_.id);
  add_cors_headers(admission_.policy().config().responses, admission_request_.origin, head);
  if (admission_request_.preflight) {
    head.add(Header::other, "Access-Control-Allow-Headers", "Authorization, X-API-Key");
    return answer(200, {}, {});
  }
  answer(200, "application/json", usage_document(admission_, *principal, Now::read().wall));
}

// False if nothing has changed.
bool ProxyExchange::gather() {
  const std::size_t gathered_before = to_session.gathers_body;
  // Neither a gRPC call nor a request with no body is to be given a length.
  const bool stays_as_it_is =
      request.ended && (is_grpc_ || (stage_ == Stage::restrained && client.received == 0));
  const bool is_done = stays_as_it_is || gathering_.is_done();
  const Stage before = stage_;
  if (is_done || stage_ == Stage::restrained) forward_unless_restrained();
  return stage_ != before || to_session.gathers_body != gathered_before;
}

void ProxyExchange::forward_unless_restrained() {
  std::shared_ptr<const UpstreamSetup> setup =
      service_.upstream_setup(*admission_.plan().upstream.pool);
  if (!setup) return end_early(503);
  if (may_send_to(*setup)) {
    if (stage_ == Stage::restrained) gathering_.stop();
    forward(std::move(setup));
  } else if (std::exchange(stage_, Stage::restrained) != Stage::restrained) {
    restrained_since_ = loop_.now();
    gathering_.start_patiently();
  }
}

void ProxyExchange::forward(std::shared_ptr<const UpstreamSetup> setup) {
  static const PrivateLink none;
  Peer& peer = *client.peer;
  transfer_.on_sent(loop_.now());
  stage_ = Stage::forwarding;
  Buffer head;
  write_upstream_head(request, peer, admission_request_, admission_.policy(), setup->spec,
                      admission_.decision().principal,
                      readable_codings(admission_.plan().demands, request.head), head);
  call_.wire() = head.view();
  habit_ = Habit::none;
  if (is_grpc_) prepare_grpc_call(*setup);
  const PrivateLink& kept = peer.service_state ? ShimService::state_of(peer).private_link : none;
  on_private_link_ = kept.is_needed_by(request.head, is_from_proxy(peer, request.head));
  if (!on_private_link_) {
    call_.start(std::move(setup));
    return;
  }
  PrivateLink& private_link = ShimService::state_of(peer).private_link;
  call_.start_privately(setup,
                        is_grpc_ ? nullptr : private_link.take(*admission_request_.address, setup));
  peer.keeps_upstream_socket = private_link.has_link();
}

void ProxyExchange::keep_private_link() {
  Peer& peer = *client.peer;
  std::unique_ptr<Link> link = call_.take_private_link();
  if (!link) return;
  if (is_from_proxy(peer, request.head) && !continues_sign_in(response.head)) {
    link->stream.reset_on_close();
    return;
  }
  ShimService::state_of(peer).private_link.keep(std::move(link), *admission_request_.address,
                                                call_.setup());
  peer.keeps_upstream_socket = true;
}

// It must be gone before the next head is put in its place.
bool ProxyExchange::is_sending_interim_head() const {
  return to_session.head_ready && response.head.status < 200;
}

void ProxyExchange::begin_reading_body(BodyNeed need) {
  gathering_.start_for_key(admission_.policy().config().limits.max_body_bytes,
                           need == BodyNeed::enforced);
}

bool ProxyExchange::has_read_body() {
  return !is_sending_interim_head() && gathering_.is_done();
}

bool ProxyExchange::carry_on() {
  if (is_sending_interim_head()) return false;
  if (stage_ == Stage::gathering || stage_ == Stage::restrained) return gather();
  if (stage_ != Stage::forwarding) return false;
  note_if_sent();
  const std::size_t before = response.body.size();
  const UpstreamCall::Event event = call_.advance(body_room());
  booked_ -= std::min(booked_, response.body.size() - before);
  if (on_private_link_) keep_private_link();
  if (event == UpstreamCall::Event::head) relay_head();
  if (cost_meter_) meter_cost(before);
  if (grpc_attempts_.is_open())
    watch_grpc_attempts((response.ended || event == UpstreamCall::Event::failed) &&
                        is_at_deadline());
  if (event == UpstreamCall::Event::failed) relay_failure();
  return event != UpstreamCall::Event::nothing;
}

// The cost is settled before the client can see the end, so its next request meets the new figure.
void ProxyExchange::meter_cost(std::size_t body_before) {
  cost_meter_->feed(response.body.view().substr(std::min(body_before, response.body.size())));
  if (response.ended) settle_cost();
}

void ProxyExchange::settle_cost() {
  if (const std::unique_ptr<CostMeter> meter = std::move(cost_meter_))
    meter->settle(response.ended, response.trailers, admission_.permit());
}

// The time that a client takes over its upload is not the upstream's, so the clock starts again
// when the body ends. A gRPC stream asks for no work before its first message, and one that waits
// for events is never timed.
void ProxyExchange::note_if_sent() {
  if (upstream_status_ != 0 || (sent_at_ && sent_whole_ == request.ended)) return;
  if (habit_ == Habit::waits_for_events ||
      (habit_ == Habit::answers_early && client.received == 0 && !request.ended))
    return;
  sent_at_ = loop_.now();
  sent_whole_ = request.ended;
  admission_.on_sent(admission_request_, sent_whole_, loop_.now());
}

// Its place is free once the answer begins, so streams and slow readers hold none.
void ProxyExchange::note_answer(unsigned status) {
  const Nanos taken = loop_.now() - std::exchange(sent_at_, std::nullopt).value_or(loop_.now());
  const bool awaited_client = !sent_whole_ && (status == 0 || status >= 300);
  if (status == 0 && sent_whole_)
    transfer_.report_unanswered(*call_.setup()->slow_clients, holding.holder(), taken, loop_.now());
  admission_.on_answer(admission_request_, status, awaited_client ? 0ns : taken, loop_.now());
}

void ProxyExchange::keep_place(UnansweredCall unanswered) {
  service_.abandoned.keep(std::move(unanswered), *sent_at_, std::move(admission_.upstream_place()),
                          admission_.permit().take_slots(), holding);
}

void ProxyExchange::leave_call_running() {
  if (stage_ != Stage::forwarding || !sent_at_) return;
  if (std::optional<UnansweredCall> unanswered = call_.take_unanswered())
    keep_place(std::move(*unanswered));
  note_answer(0);
}

// A request counts for the upstream's socket from its start, so that it is refused, if it must be,
// before it has spent a permit.
std::size_t ProxyExchange::measure_extras(Amounts& amounts) const {
  if (has_room && stage_ != Stage::over && !response.ended) amounts.descriptors = amounts.ports = 1;
  return AdmittingExchange::measure_extras(amounts) + call_.measure(amounts) +
         (cost_meter_ ? cost_meter_->memory() : 0);
}

std::size_t ProxyExchange::body_room() {
  // Waits shorter than this are below what the loop's timers can keep.
  constexpr Nanos negligible = 2ms;
  std::size_t room = response.body.room(footprint::piece_for(holding));
  if (cost_meter_ && room != 0) {
    room = std::min(room, cost_meter_->room(loop_.now()));
    if (room == 0) timer_.wake_at(std::max(loop_.now(), booked_for_));
  }
  const std::size_t quantum = admission_.permit().pace_quantum();
  if (quantum == 0 || upstream_status_ == 0) return room;
  if (booked_ == 0 && room != 0 && call_.waiting_bytes() != 0) {
    booked_ = std::min({quantum, room, call_.waiting_bytes()});
    booked_for_ = loop_.now() + admission_.permit().pace(booked_, loop_.now()) - negligible;
    if (booked_for_ > loop_.now()) timer_.wake_at(booked_for_);
  }
  return booked_for_ > loop_.now() ? 0 : std::min(booked_, room);
}

void ProxyExchange::relay_head() {
  Head& head = response.head;
  clean_response_head(head);
  to_session.head_ready = true;
  if (head.status < 200 && head.status != 101) return;
  upstream_status_ = head.status;
  note_outcome();
  add_limit_headers(admission_, loop_.now(), head);
  worker_.meter.observe_latency(loop_.now() - started_,
                                admission_.decision().outcome == Outcome::delayed);
  admission_.let_go_of_policy();
}

// Tells overload control and failure rules what the final head says.
void ProxyExchange::note_outcome() {
  const Head& head = response.head;
  const bool has_attempts = admission_.permit().has_attempts();
  const bool may_be_grpc = head.status == 200 && (head.version == 20 || has_attempts);
  const std::optional<GrpcStatus> grpc_status = may_be_grpc ? grpc_status_in(head) : std::nullopt;
  if (grpc_status == GrpcStatus::deadline_exceeded && is_at_deadline()) return note_expiry();
  if (is_grpc_ && !request.ended) note_habit(Habit::answers_early);
  const unsigned status = grpc_status ? http_status_like(*grpc_status) : head.status;
  note_answer(status);
  // A server may turn a request away without having a thread for it.
  if (status < 400) call_.setup()->slow_clients->on_answer(transfer_.sent_at());
  if (status >= 500) refund_costs();
  if (admission_.permit().has_costs())
    cost_meter_ = CostMeter::start(admission_.plan().demands, head, admission_.permit());
  if (grpc_status) {
    settle_grpc_attempts(*grpc_status);
  } else if (may_be_grpc && has_attempts && has_grpc_content(head)) {
    grpc_attempts_.open();
  } else {
    settle_attempts(head.status);
  }
}

void ProxyExchange::relay_failure() {
  const UpstreamCall::Failure failure = call_.failure();
  if (upstream_status_ == 0 && is_at_deadline()) {
    note_expiry();
  } else if (upstream_status_ == 0) {
    note_answer(0);
    settle_attempts(failure.status);
  }
  end_with(failure);
}

void ProxyExchange::end_early(unsigned status) {
  end_with({status, grpc_status_for(status)});
}

void ProxyExchange::end_with(const UpstreamCall::Failure& failure) {
  if (upstream_status_ == 0 && failure.status >= 500 && !is_at_deadline()) refund_costs();
  stop_forwarding();
  if (!is_grpc_ || (upstream_status_ != 0 && !has_grpc_content(response.head))) {
    answer_or_abort(failure.status, failure.detail);
  } else if (upstream_status_ == 0) {
    answer_or_abort(failure.status);
    tell_grpc_client(failure.grpc_status, failure.detail);
  } else if (!std::exchange(response.ended, true)) {
    add_grpc_status(response.trailers, failure.grpc_status,
                    message_for(failure.status, failure.detail));
  }
}

void ProxyExchange::turn_away(unsigned status, std::string_view detail) {
  answer_error(status, detail);
  tell_grpc_client(grpc_status_for(status), detail);
}

void ProxyExchange::stop_forwarding() {
  settle_cost();
  // A client that leaves once the upstream has its attempt does not get the attempt back.
  const bool under_way = stage_ != Stage::admitting && stage_ != Stage::over;
  if (under_way && !call_.has_sent_anything()) settle_attempts(0);
  gathering_.reset();
  call_.reset();
  transfer_.reset();
  sent_at_.reset();
  admission_.upstream_place().release(0, loop_.now());
  to_session.gathers_body = 0;
  stage_ = Stage::over;
}

void ProxyExchange::sweep(Instant now) {
  if (stage_ == Stage::restrained) return sweep_while_restrained(now);
  if (stage_ != Stage::forwarding) return;
  call_.sweep(now);
  if (is_grpc_) note_if_paused();
  watch_grpc_attempts(false);
  watch_transfer(now);
}

void ProxyExchange::finish() {
  watch_grpc_attempts(true);
  leave_call_running();
  stop_forwarding();
  // The access log shows what the answer meant.
  if (restated_status_ != 0) response.head.status = std::exchange(restated_status_, 0);
  stage_ = Stage::admitting;
  booked_ = 0;
  booked_for_ = {};
  AdmittingExchange::finish();
}

}  // namespace edgelimit
