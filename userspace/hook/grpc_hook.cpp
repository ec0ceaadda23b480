#include "hook/grpc_hook.h"

#include "base/out_of_memory.h"
#include "hook/hook_call.h"
#include "hook/standard_services.h"
#include "http/grpc.h"

namespace edgelimit {
namespace hook {
namespace {

enum class Method : std::uint8_t { envoy, check, health_check, health_watch, reflection };
constexpr std::array<std::string_view, 5> method_paths{
    "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit", "/edgelimit.v1.Limiter/Check",
    "/grpc.health.v1.Health/Check", "/grpc.health.v1.Health/Watch",
    "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"};

// One caller's calls may grow until they hold twice this.
constexpr std::int64_t max_buffered_for_caller = 64 << 20;
// After a larger message, the buffers that it grew are not kept for the next call.
constexpr std::size_t ordinary_message_bytes = 16 << 10;
// A process that is leaving ends the streams that have been silent for this long.
constexpr Nanos stream_patience = 1s;

// One call of any method, from its head to its status.
class GrpcExchange final : public Exchange {
 public:
  GrpcExchange(Loop& loop, WorkerContext& worker, WaitBudget& budget)
      : loop_(loop), worker_(worker), budget_(budget) {}

  void start() override {
    const Head& head = request.head;
    const auto* path = std::ranges::find(method_paths, head.target());
    const bool permitted = trust_if_permitted(*client.peer, worker_);
    has_room = client.peer->identified = permitted;
    to_session.close = !permitted;
    if (!is_grpc_call(head)) {
      answer(415, "text/plain", "This port serves only gRPC.\n");
    } else if (!permitted) {
      end_call({GrpcStatus::permission_denied,
                "this caller may not use the hook; add it to hook.allow, or use mutual TLS"});
    } else if (client.fault != 0) {
      end_call({grpc_status_for(client.fault), std::string(reason_for(client.fault))});
    } else if (path == method_paths.end()) {
      end_call({GrpcStatus::unimplemented, "there is no method " + quote(head.target())});
    } else {
      method_ = static_cast<Method>(path - method_paths.begin());
      heard_at_ = loop_.now();
      deadline_ = grpc_deadline_of(head, loop_.now());
      stage_ = Stage::reading;
    }
  }

  // A failed allocation ends one call, since the connection carries other clients' too.
  bool advance() override {
    bool progress = true;
    if (!unless_out_of_memory([&] { progress = step(); })) {
      keeps_call_ = false;
      worker_.shared.ledger.count_failed_allocation(loop_.now());
      end_early(503);
    }
    return progress;
  }

  void sweep(Instant now) override {
    if (stage_ != Stage::over && reason_to_give_up(now)) wake();
  }

  void end_early(unsigned status) override {
    if (!client.head_sent) response.clear();
    worker_.meter.add(Count::overloaded);
    end_call({grpc_status_for(status), "there is no room for the call now"});
  }

  void finish() override {
    stage_ = Stage::over;
    if (call_) call_->end(client_left);
    if (!std::exchange(keeps_call_, true)) call_.reset();
  }

 private:
  enum class Stage : std::uint8_t { reading, deciding, watching, over };

  bool step() {
    if (stage_ == Stage::over) return false;
    std::optional<CallStatus> status = reason_to_give_up(loop_.now());
    if (!status && stage_ == Stage::reading) return read_message();
    if (!status && stage_ == Stage::deciding) status = call_->decide();
    if (status) end_call(*status);
    return status.has_value();
  }

  std::optional<CallStatus> reason_to_give_up(Instant now) const {
    if (deadline_ && now >= *deadline_)
      return CallStatus{GrpcStatus::deadline_exceeded, "the deadline has passed"};
    const bool is_stream = method_ == Method::health_watch || method_ == Method::reflection;
    if (is_stream && client.winding_down && now - heard_at_ > stream_patience)
      return CallStatus{GrpcStatus::unavailable, "this process is leaving; call again"};
    return std::nullopt;
  }

  // Only reflection takes more than one message, each once the last answer has gone.
  bool read_message() {
    const bool is_between_messages = method_ == Method::reflection && request.body.empty();
    if (is_between_messages && request.ended) {
      end_call({});
      return true;
    }
    const NextMessage next = NextMessage::in(request);
    to_session.gathers_body = next.size_in_body;
    to_session.wants_body = !next.bytes && !is_between_messages;
    if (next.status.ok() && (!next.bytes || !response.body.empty())) return false;
    const CallStatus status = next.bytes ? act_on(*next.bytes) : next.status;
    request.body.consume(next.size_in_body);
    heard_at_ = loop_.now();
    to_session.ignores_body = stage_ != Stage::reading;
    if (!status.ok() || method_ == Method::health_check) end_call(status);
    return true;
  }

  CallStatus act_on(std::string_view message) {
    switch (method_) {
      case Method::envoy:
        return begin_deciding(make_envoy_messages(), message);
      case Method::check:
        return begin_deciding(make_check_messages(), message);
      case Method::health_check:
        return answer_health_check(*this, message);
      case Method::health_watch:
        stage_ = Stage::watching;
        return answer_health_watch(*this, message);
      case Method::reflection:
        break;
    }
    return answer_reflection(*this, message);
  }

  CallStatus begin_deciding(std::unique_ptr<CallMessages> messages, std::string_view message) {
    if (!call_) call_.emplace(*this, loop_, worker_, budget_);
    keeps_call_ = message.size() <= ordinary_message_bytes;
    stage_ = Stage::deciding;
    return call_->begin(std::move(messages), message, deadline_);
  }

  void end_call(const CallStatus& status) {
    stage_ = Stage::over;
    to_session.ignores_body = true;
    if (call_) call_->end(status.code == GrpcStatus::deadline_exceeded ? client_left : 503);
    send_status(*this, status);
  }

  std::size_t measure_extras(Amounts& /*amounts*/) const override {
    return call_ ? call_->bytes_held() : 0;
  }

  void assign_holder() override {
    Holder caller = client.peer->holding.holder();
    caller.max_buffered = std::min(caller.max_buffered, max_buffered_for_caller);
    holding.assign(worker_.shared.ledger, caller, {}, {});
  }

  Loop& loop_;
  WorkerContext& worker_;
  WaitBudget& budget_;
  Stage stage_ = Stage::over;
  Method method_ = Method::envoy;
  Instant heard_at_;  // when the head or the latest message came
  std::optional<Instant> deadline_;
  std::optional<HookCall> call_;
  bool keeps_call_ = true;  // `call_` is fit to serve the next exchange
};

}  // namespace
}  // namespace hook

// gRPC clients keep a connection for as long as they run. Envoy gives its cluster's name as the
// authority, and others the path of a unix socket, and neither need be a valid host.
Http2Options GrpcHookService::http2_options(const Peer& peer) {
  if (!may_call_hook(peer, worker_.policy())) return {.checks_syntax = false};
  return {.max_streams = 1024, .idle = 24h, .checks_syntax = false};
}

std::unique_ptr<Exchange> GrpcHookService::make_exchange() {
  return std::make_unique<hook::GrpcExchange>(loop_, worker_, budget_);
}

}  // namespace edgelimit
