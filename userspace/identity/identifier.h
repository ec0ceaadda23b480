#pragma once

#include <atomic>

#include "admission/verifier.h"
#include "config/config.h"

namespace edgelimit {

class AppVerifier;
class Fetcher;
class JwtVerifier;

// From a credential to a principal, as a JWT or by the verify URL.
class Identifier final : public Verifier {
 public:
  // Keeps the caches of `earlier` where its configuration is the same. Throws on unusable files.
  Identifier(const Config::Identity& config, Fetcher& fetcher, const Identifier* earlier);

  Identity identify(const Credential& credential, Now now, Requester& requester) const override;
  bool has_verified_alone(const Credential& cookie) const override {
    return (whole_cookies_.load(std::memory_order_relaxed) & cookie.cookie_bit) != 0;
  }

  void maintain(Instant now) const;
  std::vector<std::string> problems() const;

 private:
  Identity ask_application(const Credential& credential, Now now, Requester& requester) const;

  Config::Identity config_;
  std::string authorities_;
  std::shared_ptr<JwtVerifier> jwt_;
  std::shared_ptr<AppVerifier> app_;
  mutable std::atomic<std::uint64_t> whole_cookies_{0};
};

}  // namespace edgelimit
