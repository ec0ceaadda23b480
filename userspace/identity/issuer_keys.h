#pragma once

#include "admission/verifier.h"
#include "base/published.h"
#include "config/config.h"
#include "identity/fetcher.h"
#include "identity/recent_counts.h"
#include "identity/signing_keys.h"
#include "identity/waiting_requests.h"

namespace edgelimit {

// Keeps one set of signing keys fresh: those that the configuration names, or else those that
// OIDC discovery finds for `issuer`. Thread-safe.
class IssuerKeys : public std::enable_shared_from_this<IssuerKeys> {
 public:
  enum class Wait : std::uint8_t { waiting, already_changed, no_fetch };

  // Throws if a key file is unusable.
  IssuerKeys(Config::Identity::Jwt config, std::string issuer, std::string authorities,
             Fetcher& fetcher);

  static bool are_named(const Config::Identity::Jwt& config) {
    return config.jwks_url || !config.jwks_file.empty() || !config.secret_file.empty();
  }

  // Changes with the keys, so that a withdrawn key takes its cached tokens with it. Read it
  // before `get`.
  std::uint64_t version() const { return version_.load(); }
  std::shared_ptr<const SigningKeys> get() const { return keys_.get(); }

  // Has the request woken when a fetch ends, if one is running or may be started.
  Wait wait_for_newer(std::uint64_t version, Instant now, Requester& requester);
  // Fetches the keys if that is due.
  void maintain(Instant now);
  std::vector<std::string> problems();

 private:
  bool are_fetched() const { return config_.jwks_url || !are_named(config_); }
  void start_fetch();
  void fetch(const std::string& url, void (IssuerKeys::*use)(const std::string& body));
  void use_discovery(const std::string& body);
  void use_keys(const std::string& body);
  void end_fetch(std::string failure);

  Config::Identity::Jwt config_;
  std::string issuer_;
  std::string authorities_;
  Fetcher& fetcher_;
  SigningKeys local_keys_;
  Published<SigningKeys> keys_;
  std::atomic<std::uint64_t> version_{0};

  std::mutex mutex_;
  bool fetching_ = false;
  Instant next_fetch_;
  Instant next_early_fetch_;
  WaitingRequests waiting_;
  RecentCounts turned_away_;  // requests that found no room to wait
  std::string failure_;
};

}  // namespace edgelimit
