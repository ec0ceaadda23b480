// What the shim does about clients whose slow bodies keep the upstream from answering others.
#include <spdlog/spdlog.h>

#include "shim/proxy_exchange.h"

namespace edgelimit {
namespace {

constexpr UpstreamCall::Failure too_slow{
    503, GrpcStatus::unavailable,
    "The service is overloaded by slow transfers, and this request made way for others."};

}  // namespace

// A gRPC server can begin once it has the first message. That of a stream may speak first.
SlowClients::Body ProxyExchange::body_so_far(const UpstreamSetup& setup) {
  const std::optional<std::uint64_t> first_message =
      is_grpc_ ? grpc_message_size(request.body.view()) : std::nullopt;
  if (request.ended || (first_message && *first_message <= request.body.size()))
    return SlowClients::Body::whole;
  const bool is_stream = is_grpc_ && client.received == 0 &&
                         service_.streaming_methods.habit_of(
                             setup.spec.name, admission_request_.path, loop_.now()) != Habit::none;
  return is_stream || gathering_.is_full() ? SlowClients::Body::must_stream
                                           : SlowClients::Body::arriving;
}

bool ProxyExchange::may_send_to(const UpstreamSetup& setup) {
  return !setup.slow_clients->restrains_anyone() ||
         !admission_.policy().config().overload.enabled ||
         transfer_.may_send(setup.slow_clients, holding.holder(), body_so_far(setup), loop_.now());
}

// A client that is still sending has the body's timeout. One that is waiting for us has the
// upstream's.
void ProxyExchange::sweep_while_restrained(Instant now) {
  const auto setup = service_.upstream_setup(*admission_.plan().upstream.pool);
  if (!setup) return wake();
  if (body_so_far(*setup) == SlowClients::Body::arriving) restrained_since_ = now;
  if (now - restrained_since_ > setup->answer_timeout) {
    worker_.meter.add(Count::overloaded);
    end_with(too_slow);
  } else if (!may_send_to(*setup)) {
    return;
  }
  wake();
}

TransferWatch::Progress ProxyExchange::progress() const {
  using enum SlowClients::Direction;
  if (upstream_status_ != 0) {
    if (response.ended) return {};
    // An application may begin its answer, and only then read the body.
    if (request.ended || is_grpc_ || !response.body.empty())
      return {download, !response.body.empty(), client.sent, call_.backend()};
  }
  if (request.ended) return {};
  if (!is_grpc_) return {upload, to_session.wants_body, client.received, call_.backend()};
  if (habit_ == Habit::waits_for_events || !call_.lacks_first_message()) return {};
  return {upload, to_session.wants_body || client.received == 0, client.received, call_.backend()};
}

void ProxyExchange::watch_transfer(Instant now) {
  // A tunnel keeps whatever it has for as long as it lasts, however fast its client is.
  if (upstream_status_ == 101 || !worker_.policy().config().overload.enabled)
    return transfer_.reset();
  const std::shared_ptr<SlowClients>& pool = call_.setup()->slow_clients;
  transfer_.observe(pool, holding.holder(), progress(), now);
  if (sent_at_ && (sent_whole_ || !is_grpc_)) {
    // An upload waits for the upstream only while that takes none of it.
    const Nanos waited = sent_whole_ ? now - *sent_at_ : call_.silence();
    if (transfer_.should_report(*pool, waited, now)) {
      transfer_.report_if_overdue(*pool, holding.holder(), waited,
                                  sent_whole_ ? admission_.upstream_place().due() : std::nullopt,
                                  now);
    }
  }
  if (!transfer_.must_end()) return;
  if (transfer_.is_worth_logging()) {
    spdlog::warn(
        "{} is held up by slow transfers, so request {} from {} is ended and its client restrained",
        call_.setup()->spec.description(), admission_request_.id,
        admission_request_.address->text());
  }
  end_with(too_slow);
  wake();
}

}  // namespace edgelimit
