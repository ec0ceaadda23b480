#pragma once

#include "resources/holding.h"
#include "upstream/slow_clients.h"

namespace edgelimit {

// One request's dealings with its pool's SlowClients. It measures how fast the client moves a body,
// and says when the request must wait or end.
class TransferWatch {
 public:
  static constexpr Nanos window = 1s;

  // The body that is under way, at one moment.
  struct Progress {
    std::optional<SlowClients::Direction> direction;  // none if no body is
    bool awaits_client = false;
    std::uint64_t bytes = 0;
    const Backend* server = nullptr;
  };

  TransferWatch() = default;
  TransferWatch(const TransferWatch&) = delete;
  TransferWatch& operator=(const TransferWatch&) = delete;
  ~TransferWatch() { reset(); }

  // Whether the request may go upstream now. If not, ask again when more of it has come, and now
  // and then.
  bool may_send(const std::shared_ptr<SlowClients>& pool, const Holder& holder,
                SlowClients::Body body, Instant now);
  void on_sent(Instant now) { sent_at_ = now; }
  Instant sent_at() const { return sent_at_; }
  // Call it several times a second while the upstream has the request.
  void observe(const std::shared_ptr<SlowClients>& pool, const Holder& holder,
               const Progress& progress, Instant now);
  // For a request that has waited that long for the upstream: whether `report_if_overdue` is due.
  bool should_report(const SlowClients& pool, Nanos waited, Instant now) const;
  // `due` is the time by which its kind is usually answered, if that is known.
  void report_if_overdue(SlowClients& pool, const Holder& holder, Nanos waited,
                         std::optional<Nanos> due, Instant now);
  // It ends with no answer. Where all clients are impatient, no request lasts until it is overdue.
  void report_unanswered(SlowClients& pool, const Holder& holder, Nanos waited, Instant now);
  bool must_end() const { return is_dismissed_ || transfer_.must_end; }
  // Once it must end: whether the log should name its client.
  bool is_worth_logging() const { return transfer_.must_end && transfer_.is_worth_logging; }
  void reset();

 private:
  struct Mark {
    Instant time;
    std::uint64_t bytes = 0;
  };

  struct Window {
    SlowClients::Direction direction;
    Instant began;
    bool always_awaited = true;
    bool ever_awaited = false;
  };

  std::uint64_t rate(SlowClients::Direction direction, Mark present);
  void unlist();

  SlowClients::Transfer transfer_;
  std::shared_ptr<SlowClients> listed_in_;  // null while the transfer cannot be listed
  std::optional<Window> window_;
  std::array<Mark, 2> marks_;  // the rate is measured from the first
  Instant sent_at_;
  Instant next_report_;
  Instant reported_at_;
  // It has a turn of a client that is restrained for downloads, until it shows whether it is one.
  Instant keeps_turn_until_;
  bool is_dismissed_ = false;
};

}  // namespace edgelimit
