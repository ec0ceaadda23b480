#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "identity/rejection.h"

namespace edgelimit {

struct Token;

// The keys that may sign a JWT. Each verifies only the algorithms of its own type, so a public key
// can never serve as an HMAC secret.
class SigningKeys {
 public:
  struct Result {
    std::optional<Rejection> rejection{};  // none if the signature is right
    bool other_keys_may_verify = false;    // no key here has the token's key id
  };

  // Adds the usable keys of a JWK set, and throws if it has none. Symmetric keys are taken only
  // if `secrets_too`: one that was published at a URL is no secret.
  void add_set(std::string_view json, bool secrets_too);
  void add_secret(std::string_view secret);

  Result verify(const Token& token) const;

 private:
  struct Key;
  std::vector<std::shared_ptr<const Key>> keys_;
};

}  // namespace edgelimit
