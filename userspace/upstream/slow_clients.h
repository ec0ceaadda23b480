#pragma once

#include <array>
#include <atomic>
#include <boost/intrusive/list.hpp>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>

#include "base/clock.h"

namespace edgelimit {

class Backend;

// Many servers keep a thread for each request, so a few clients that send or read slowly can stop
// them. Others have thousands of such clients and do not notice. This tells the two apart for one
// pool, by whether other requests and probes are still answered. Only then does it end slow
// transfers, and restrain those who had them. Safe on any thread; time is passed in.
class SlowClients {
 public:
  // A client crawls if its transfers in one direction move less than this each, in a second.
  static constexpr std::uint64_t crawl_bytes = 1024;
  static constexpr std::size_t many_transfers = 4;
  // With so many restrained, the uploads of all anonymous clients are.
  static constexpr std::size_t crowd = 3;
  static constexpr std::size_t max_restrained = 8192;
  static constexpr Nanos shortest_restraint = 1min;
  static constexpr Nanos longest_restraint = 1h;

  enum class Direction : std::uint8_t { upload, download };
  // How much of a request is here. Of one that `must_stream`, no more can be gathered.
  enum class Body : std::uint8_t { arriving, must_stream, whole };
  // A request that is `listed` may go, and its transfer must be removed later.
  enum class Turn : std::uint8_t { wait, free, listed };
  enum class Probe : std::uint8_t { all_answered, some_unanswered, none_answered, impossible };

  struct Client {
    std::uint64_t key = 0;
    bool is_customer = false;
  };

  // A body that is slow, or a request that has one of a restrained client's turns. It must not move
  // or end while it is listed.
  struct Transfer : boost::intrusive::list_base_hook<> {
    Client client;
    Direction direction = Direction::upload;
    Instant sent_at;  // when the request's head went upstream
    // Bytes a second, while the client alone sets the pace. Only `update` may change it.
    std::optional<std::uint64_t> rate;
    const Backend* server = nullptr;  // likewise; it is only compared
    bool is_worth_logging = false;    // read it only once it must end
    std::atomic<bool> must_end{false};
  };

  // A request that has waited too long for the upstream, or whose client has given up.
  struct Overdue {
    Client client;
    Instant sent_at;
    bool usual_time_is_known = false;
    Instant last_reported_at{};
  };

  struct Report {
    std::size_t transfers = 0;
    std::uint64_t ended = 0;
    std::size_t restrained = 0;
    bool restrains_anonymous_uploads = false;
    std::optional<Instant> last_customer_ended;
  };

  // These three take no lock.
  bool has_transfers() const { return has_transfers_.load(std::memory_order_relaxed); }
  bool restrains_anyone() const { return restrains_anyone_.load(std::memory_order_relaxed); }
  // The upstream has begun a good answer to a request whose head went at `sent_at`.
  void on_answer(Instant sent_at);

  // Whether the request of `transfer.client` may go upstream now.
  Turn admit(Transfer& transfer, Body body, Instant now);
  // Lists the transfer if it is not listed yet.
  void update(Transfer& transfer, std::optional<std::uint64_t> rate, const Backend* server,
              Instant now);
  void remove(Transfer& transfer);
  // Call it several times a second for each such request.
  void on_overdue(const Overdue& request, Instant now);
  // Whether the request is to be ended.
  bool dismiss(const Overdue& request, Instant now);
  // Call it several times a second. True if the caller is to probe the pool, and call `on_probe`.
  bool review(bool sheds_customers, Instant now);
  // `silent` has the servers that left a request unanswered.
  void on_probe(Probe result, std::vector<const Backend*> silent, Instant now);
  Report report() const;

 private:
  template <class Value>
  struct ByDirection {
    Value upload{};
    Value download{};

    Value& operator[](Direction which) { return which == Direction::upload ? upload : download; }
    const Value& operator[](Direction which) const {
      return which == Direction::upload ? upload : download;
    }
  };

  // Overdue requests, after the first of which nothing that was sent has been answered.
  struct Stall {
    Instant began;
    Instant seen_at{};
    Instant first_sent_at;
    Instant last_sent_at{};
    std::optional<Instant> first_known_sent_at{};  // of those whose usual time is known
    unsigned requests = 0;
    bool hits_customer = false;
  };

  struct Restraint {
    bool covers_all_requests = false;  // it has lost a download, and any request may become one
    Instant since;
    Instant until;
  };

  // Whoever waits for a restraint to end and starts again gets a longer one.
  struct Term {
    Nanos length{};
    Instant began;

    bool is_remembered(Instant now) const { return now - began < 2 * length; }
    Instant renew(Instant now);
  };

  // The order in which transfers are ended.
  enum class Rank : std::uint8_t {
    anonymous_crawling,
    many_crawling_of_customer,
    many_anonymous,
    other_anonymous,
    other_of_customer
  };

  struct Candidate {
    Transfer* transfer;
    Rank rank;
    bool is_one_of_many;
    std::size_t ordinal;  // among its client's transfers in that direction, from 0
  };

  struct Evidence {
    bool sheds_customers = false;
    bool is_late = false;        // some request is overdue
    bool is_firm_stall = false;  // it is more than a request or two of a new kind
    bool is_long_stall = false;
    bool is_hopeless_stall = false;  // so long that no number of transfers counts as harmless
    bool hits_customer = false;
    ByDirection<bool> blames{};  // more were open before a stall than were ever harmless
    std::optional<Probe> probe{};
    // Those that have left probes unanswered twice in a row, or null for all.
    const std::vector<const Backend*>* stuck_servers = nullptr;

    bool allows_ending(const Candidate& candidate) const;
  };

  std::size_t harmless(Direction direction) const {
    return std::max(harmless_today_[direction], harmless_yesterday_[direction]);
  }
  std::size_t turns_of_one_client(Direction direction) const { return 1 + harmless(direction) / 4; }
  const Restraint* restraint_of(const Client& client) const;
  std::size_t open_of(const Client& client) const;
  void list(Transfer& transfer);
  void end(Transfer& transfer, Instant now);
  void count_ending(const Client& client, Instant now);

  // In slow_clients_review.cpp.
  void forget_the_past(Instant now);
  ByDirection<std::size_t> count_sent_before(Instant time, bool only_paced_by_client) const;
  Evidence evidence(bool sheds_customers, Instant now) const;
  std::vector<Candidate> candidates();
  void free_turns(const std::vector<Candidate>& all, Instant now);
  std::vector<Candidate> choose(std::vector<Candidate> all, const Evidence& found) const;
  void end_and_restrain(const std::vector<Candidate>& chosen, bool lacks_threads, Instant now);

  std::atomic<bool> has_transfers_{false};
  std::atomic<bool> restrains_anyone_{false};
  std::atomic<Instant> answered_up_to_{};  // the latest `sent_at` of any good answer

  mutable std::mutex mutex_;
  boost::intrusive::list<Transfer> transfers_;
  std::unordered_map<std::uint64_t, std::size_t> open_;  // listed transfers, by client
  std::size_t anonymous_uploads_ = 0;                    // of those
  std::unordered_map<std::uint64_t, Restraint> restraints_;
  std::optional<Instant> anonymous_uploads_restrained_until_;
  std::unordered_map<std::uint64_t, Term> terms_;  // by client
  Term crowds_term_;
  std::optional<Instant> shared_turn_wanted_at_;

  // The most transfers beside which a later request was answered.
  ByDirection<std::size_t> harmless_today_;
  ByDirection<std::size_t> harmless_yesterday_;
  Instant day_began_;

  std::optional<Stall> stall_;
  std::optional<Instant> late_at_;
  std::optional<Probe> probe_;                  // until a review has used it
  std::vector<const Backend*> silent_servers_;  // in the latest probe
  std::vector<const Backend*> stuck_servers_;   // in that and the one before
  std::optional<Instant> probed_at_;
  Instant next_probe_;
  Instant next_review_;
  std::optional<Instant> last_ending_;
  std::optional<Instant> last_customer_ended_;
  std::uint64_t ended_ = 0;
};

}  // namespace edgelimit
