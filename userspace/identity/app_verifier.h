#pragma once

#include "admission/verifier.h"
#include "identity/check_queue.h"
#include "identity/credential_cache.h"
#include "identity/verify_answer.h"
#include "identity/waiting_requests.h"

namespace edgelimit {

// Asks the application's verify URL whose a credential is, and remembers the answer briefly.
class AppVerifier : public std::enable_shared_from_this<AppVerifier> {
 public:
  AppVerifier(Config::Identity::Verify config, std::string url, std::string authorities,
              Fetcher& fetcher)
      : config_(std::move(config)),
        url_(std::move(url)),
        authorities_(std::move(authorities)),
        fetcher_(fetcher) {}

  // `header` is the line to send, such as "X-API-Key: ...".
  Identity identify(const std::string& header, Instant now, Requester& requester);

  // Why credentials are going unverified, or empty.
  std::string problem();

 private:
  using Check = CheckQueue::Check;
  using Wakeups = WaitingRequests::Wakeups;

  struct Failed {
    Instant until;
    bool unchecked = false;  // the check was given up, not answered
  };

  struct Verified {
    std::shared_ptr<const Principal> principal;
    Instant fresh_until;
    Instant usable_until;   // while checks get neither a yes nor a no
    bool in_grace = false;  // the last check got neither
    // `yeses_` at its last unclear answer, and how often that had grown since the one before.
    std::optional<std::uint64_t> yeses_seen{};
    unsigned times_singled_out = 0;
  };

  std::optional<Identity> recall(const Digest& digest, Instant now, std::optional<Verified>& stale);

  // These run on the fetcher's thread, and take the lock.
  void on_reply(const Check& check, const Fetcher::Reply& reply);
  void on_reply_without_credential(const Check& check, const VerifyAnswer& held,
                                   const Fetcher::Reply& reply);
  void conclude(const Check& check, VerifyAnswer answer);

  // These need the lock held.
  bool wait_for_budget(Requester& requester, Instant now, Wakeups& wakeups);
  void note_lost_to_budget(Source source, Instant now);
  bool wait_for(const Digest& digest, Requester& requester, Wakeups& wakeups);
  void start_checks(Instant now, Wakeups& wakeups) noexcept;
  void give_up(const CheckQueue::Checks& dropped, Instant now, Wakeups& wakeups) noexcept;
  void judge_bare_success(VerifyAnswer& answer) const;
  void remember(const Digest& digest, const VerifyAnswer& answer, Instant now,
                bool unchecked = false);
  void note_health(const Check& check, const VerifyAnswer& answer);

  Fetcher::Request request_with(std::vector<std::string> headers) const;

  Config::Identity::Verify config_;
  std::string url_;
  std::string authorities_;
  Fetcher& fetcher_;
  Digest cache_key_ = random_digest();
  // Two caches, so that guesses cannot push good credentials out.
  CredentialCache<Verified> good_;
  CredentialCache<Failed> failed_;

  std::mutex mutex_;
  CheckQueue checks_{Fetcher::max_checks_at_once()};
  WaitingRequests waiting_;
  RecentCounts unchecked_;    // credentials that there was no room to check
  RecentCounts over_budget_;  // requests that found their source's budget spent
  // Whether the URL answers 2xx when it is sent no credential, and when to ask it that again.
  std::optional<bool> accepts_anyone_;
  Instant accepts_anyone_known_until_;
  std::uint64_t yeses_ = 0;
  unsigned failures_in_a_row_ = 0;
  std::string failure_;
};

}  // namespace edgelimit
