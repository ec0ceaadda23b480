#pragma once

#include "base/grpc_status.h"
#include "http/parser.h"
#include "http/service.h"
#include "telemetry/meter.h"
#include "upstream/unanswered_call.h"

namespace edgelimit {

// Carries one exchange's request to an upstream and its response back, over HTTP/1.1 or HTTP/2.
// It finds a connection, and tries again where that is safe.
class UpstreamCall {
 public:
  enum class Event : std::uint8_t { nothing, progress, head, failed };

  struct Failure {
    unsigned status = 502;  // or 501, 503 or 504
    GrpcStatus grpc_status = GrpcStatus::unavailable;
    std::string_view detail{};  // for the client, if the status does not say enough
  };

  UpstreamCall(Loop& loop, LinkPool& pool, Ledger& ledger, Meter& meter, Exchange& exchange)
      : loop_(loop),
        pool_(pool),
        ledger_(ledger),
        meter_(meter),
        exchange_(exchange),
        timer_(loop, exchange) {}

  // Where the request's head is to be written before `start`, in HTTP/1.1's syntax.
  std::string& wire() { return wire_; }
  // Call this before `start` for a gRPC call. It needs HTTP/2, and has timeouts of its own.
  void treat_as_grpc(std::optional<Instant> deadline, bool waits_for_events);
  // Starts the call on a link from the pool, to which the link goes back afterwards.
  void start(std::shared_ptr<const UpstreamSetup> setup);
  // Starts the call on `link`, or on a new one if that is null. Afterwards `take_private_link` has
  // it.
  void start_privately(std::shared_ptr<const UpstreamSetup> setup, std::unique_ptr<Link> link);
  // Null until the response has ended, and if the link is not fit for another request.
  std::unique_ptr<Link> take_private_link() { return std::move(finished_link_); }

  // Nothing unless the upstream has some of the request and has not begun to answer it.
  std::optional<UnansweredCall> take_unanswered();

  // Adds at most `room` bytes to the response's body. After `head`, the response has a new head,
  // interim or final, and the caller must hand that on before it calls again.
  Event advance(std::size_t room);
  void sweep(Instant now);
  void reset();

  const std::shared_ptr<const UpstreamSetup>& setup() const { return setup_; }
  // Null while it has no connection.
  const Backend* backend() const {
    if (state_.on_http2) return stream_->backend.get();
    return link_ ? link_->backend.get() : nullptr;
  }
  // Valid after `failed`.
  const Failure& failure() const { return failure_; }
  bool has_sent_anything() const {
    return sent_anything_ || (state_.on_http2 && stream_->may_have_been_acted_on());
  }
  // Of a gRPC call that has no answer yet.
  bool lacks_first_message() const;
  // How long it has been waiting for the upstream alone, with nothing moving either way.
  Nanos silence() const { return waiting_bytes() == 0 ? loop_.now() - state_.progress_at : 0ns; }
  // Bytes of the response that have arrived and are waiting for room.
  std::size_t waiting_bytes() const {
    if (state_.on_http2) return stream_->answer.body.size();
    return link_ ? link_->in.size() : 0;
  }
  // Adds the memory of the link's TLS and socket queues, and returns the bytes of its buffers.
  std::size_t measure(Amounts& amounts) const;

 private:
  static constexpr std::size_t max_replay_bytes = 64 << 10;

  // Clears `bytes`, and frees its memory if that is more than an ordinary head needs.
  static void empty_out(std::string& bytes);

  bool is_past_deadline() const { return deadline_ && loop_.now() >= *deadline_; }
  void begin(std::shared_ptr<const UpstreamSetup> setup, std::unique_ptr<Link> link);
  void connect(std::unique_ptr<Link> link = nullptr);
  bool connect_to_backend(const std::shared_ptr<Backend>& backend);
  bool may_open_socket();
  // With no resource, it waits for room in a unix socket's backlog.
  void wait_for(std::optional<Resource> resource);
  void give_link_back();
  void abandon_link();
  bool read_response(std::size_t at_least = 0);
  Event establish();
  void skip_backend(const std::shared_ptr<Backend>& backend, unsigned status, std::string_view why);
  bool send();
  std::string_view next_piece_of_body() const;
  bool take_request_body();
  Event receive(std::size_t room);
  Event on_head();
  Event receive_tunnel(std::size_t room);
  Event on_connection_lost();
  Event time_out();
  Event give_up();
  Event fail(unsigned status, Count count, std::string_view why, bool blames_server = true);

  // In upstream_call_http2.cpp.
  Http2Links* http2_links_to(const std::shared_ptr<Backend>& backend);
  bool is_trying_http1_on(const std::shared_ptr<Backend>& backend) const;
  bool needs_own_link() const;
  bool attach_stream(Http2Links& links, const std::shared_ptr<Backend>& backend,
                     std::unique_ptr<Link> link = nullptr);
  void leave_stream();
  Event advance_stream(std::size_t room);
  bool send_on_stream();
  bool fill_upload();
  Nanos grpc_patience() const;
  Event receive_on_stream(std::size_t room);
  Event take_head_from_stream();
  Event on_stream_fault();
  Event start_stream_again();
  std::unique_ptr<Http2Stream> take_unanswered_stream();

  Loop& loop_;
  LinkPool& pool_;
  Ledger& ledger_;
  Meter& meter_;
  Exchange& exchange_;
  Timer timer_;
  ResponseParser parser_;
  std::shared_ptr<const UpstreamSetup> setup_;
  std::unique_ptr<Link> link_;
  std::unique_ptr<Link> finished_link_;
  std::unique_ptr<Http2Stream> stream_;  // made when first needed
  std::optional<Instant> deadline_;
  std::vector<const Backend*> tried_;
  std::string wire_;  // kept after it is sent, while it is small, in case it must be sent again

  struct State {
    std::size_t sent = 0;
    struct {
      std::uint64_t bytes = 0;     // that earlier requests had sent on it
      bool sent_anything = false;  // of this request, on another
    } before_link;
    Instant progress_at{};
    std::optional<Instant> waits_until{};  // for a socket, while they are scarce
    unsigned refusals = 0;
    unsigned lacking_http2 = 0;                        // of the backends tried
    std::optional<std::uint64_t> first_message_end{};  // in a gRPC call's body
    bool is_grpc = false;
    bool waits_for_events = false;
    bool http1_only = false;
    bool on_http2 = false;  // `stream_` is in use, rather than `link_`
    bool has_lost_link = false;
    bool is_private = false;
    bool fresh_only = false;
    bool chunked = false;
    bool idempotent = false;
    bool replayable = true;
    bool request_queued = false;  // all of it is in `wire_`
    bool heard = false;           // a byte of the response has come
    bool interim = false;         // the previous head was 1xx, so the parser starts again
    bool has_head = false;
    bool may_send_body = true;  // false while the client waits for 100 Continue
    bool tunnel = false;
    bool tunnel_shut = false;
    bool timed_out = false;
  } state_;
  Failure failure_;
  bool sent_anything_ = false;
};

}  // namespace edgelimit
