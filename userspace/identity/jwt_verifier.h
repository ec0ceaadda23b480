#pragma once

#include <variant>

#include "identity/credential_cache.h"
#include "identity/issuer_keys.h"
#include "identity/rejection.h"
#include "identity/signature_budget.h"

namespace edgelimit {

// Turns bearer tokens into principals.
class JwtVerifier {
 public:
  // Throws if a key file is unusable.
  JwtVerifier(Config::Identity::Jwt config, const std::string& authorities, Fetcher& fetcher);

  Identity identify(std::string_view text, Now now, Requester& requester);

  // Fetches the keys if that is due.
  void maintain(Instant now);
  // Why tokens are going unverified, or empty.
  std::string problem();

 private:
  // What a token says of itself. It is cached once its signature has been found right.
  struct Claims {
    std::shared_ptr<const Principal> principal;
    WallTime not_before;
    WallTime expires;
    IssuerKeys* keys = nullptr;
    std::uint64_t keys_version = 0;
  };

  std::variant<Claims, Rejection> read_claims(const Token& token) const;
  std::string principal_id(std::size_t issuer, std::string subject) const;
  std::optional<Rejection> check_times(const Claims& claims, WallTime now) const;
  SigningKeys::Result check_signature(const Token& token, Claims& claims, Source source,
                                      Instant now);

  Config::Identity::Jwt config_;
  // One for each issuer, or one for all if the configuration names the keys.
  std::vector<std::shared_ptr<IssuerKeys>> keys_;
  Digest cache_key_ = random_digest();
  CredentialCache<Claims> cache_;
  SignatureBudget budget_;
};

}  // namespace edgelimit
