#pragma once

#include "front_end/admitting_exchange.h"
#include "shim/body_gathering.h"
#include "shim/cost_meter.h"
#include "shim/grpc_attempts.h"
#include "shim/shim_service.h"
#include "shim/transfer_watch.h"
#include "upstream/upstream_call.h"

namespace edgelimit {

// One request through the shim: admitted and forwarded, or answered here.
class ProxyExchange final : public AdmittingExchange {
 public:
  explicit ProxyExchange(ShimService& service);

  void start() override;
  void sweep(Instant now) override;
  void finish() override;
  void end_early(unsigned status) override;

 private:
  enum class Stage : std::uint8_t { admitting, gathering, restrained, forwarding, over };
  using Habit = StreamingMethods::Habit;

  void act(const Decision& decision) override;
  bool carry_on() override;
  void begin_reading_body(BodyNeed need) override;
  bool has_read_body() override;
  std::size_t measure_extras(Amounts& amounts) const override;

  bool is_sending_interim_head() const;
  bool redirect_to_https();
  void strike_uncounted();
  bool gather();
  void forward_unless_restrained();
  void forward(std::shared_ptr<const UpstreamSetup> setup);
  void answer_with_usage();
  void meter_cost(std::size_t body_before);
  void settle_cost();
  void keep_private_link();
  void note_if_sent();
  void note_answer(unsigned status);
  void keep_place(UnansweredCall unanswered);
  void leave_call_running();
  void stop_forwarding();
  const Principal* certificate_principal();
  std::size_t body_room();
  void relay_head();
  void relay_failure();
  void note_outcome();
  void end_with(const UpstreamCall::Failure& failure);
  void turn_away(unsigned status, std::string_view detail = {});

  // In proxy_exchange_grpc.cpp.
  void prepare_grpc_call(const UpstreamSetup& setup);
  void note_if_paused();
  void note_habit(Habit habit);
  bool is_at_deadline() const;
  void note_expiry();
  void settle_grpc_attempts(GrpcStatus status);
  void watch_grpc_attempts(bool is_over);
  void tell_grpc_client(GrpcStatus status, std::string_view detail);

  // In proxy_exchange_slow_clients.cpp.
  SlowClients::Body body_so_far(const UpstreamSetup& setup);
  bool may_send_to(const UpstreamSetup& setup);
  void sweep_while_restrained(Instant now);
  TransferWatch::Progress progress() const;
  void watch_transfer(Instant now);

  ShimService& service_;
  BodyGathering gathering_;
  UpstreamCall call_;
  TransferWatch transfer_;
  GrpcAttempts grpc_attempts_;
  std::unique_ptr<CostMeter> cost_meter_;  // while the answer may still say what it cost
  std::string default_host_;
  Stage stage_ = Stage::admitting;
  std::optional<Instant> sent_at_;  // since when the upstream has had it, unanswered
  Instant restrained_since_;
  bool sent_whole_ = false;
  bool on_private_link_ = false;
  bool is_grpc_ = false;
  Habit habit_ = Habit::none;     // of the gRPC method
  bool has_paused_ = false;       // its gRPC answer has been silent for long
  unsigned restated_status_ = 0;  // of an answer of our own that a gRPC client got as a 200
  // Bytes that bandwidth rules have let through, from `booked_for_` on.
  std::size_t booked_ = 0;
  Instant booked_for_;
};

}  // namespace edgelimit
