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
  // For a whole request that has waited for `waited`: whether `report_if_overdue` is due.
  bool should_report(const SlowClients& pool, Nanos waited, Instant now) const;
  // `due` is the time by which its kind is usually answered, if that is known.
  void report_if_overdue(SlowClients& pool, const Holder& holder, Nanos waited,
                         std::optional<Nanos> due, Instant now);
  bool must_end() const { return is_dismissed_ || transfer_.must_end; }
  void reset();

 private:
  struct Window {
    SlowClients::Direction direction;
    Instant began;
    std::uint64_t bytes;
    bool always_awaited = true;
    bool ever_awaited = false;
  };

  void unlist();

  SlowClients::Transfer transfer_;
  std::shared_ptr<SlowClients> listed_in_;  // null while the transfer cannot be listed
  std::optional<Window> window_;
  Instant sent_at_;
  Instant next_report_;
  Instant reported_at_;
  bool is_listed_throughout_ = false;  // its client may have only so many requests of any kind
  bool is_dismissed_ = false;
};

}  // namespace edgelimit
