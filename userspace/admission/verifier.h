// What admission needs in order to have a credential verified by others. identity/ provides it.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "admission/credentials.h"
#include "base/clock.h"
#include "limiter/facts.h"

namespace edgelimit {

// The request whose credential is being verified, as a verifier sees it.
class Requester {
 public:
  virtual Source source() const = 0;
  // The client's address, if the front end gave one.
  virtual std::optional<Address> address() const = 0;
  // Counts a token that was not accepted. `reason` is one of a few fixed words.
  virtual void count_rejection(std::string_view reason) = 0;
  // False once it has waited long enough, and where nothing depends on the answer.
  virtual bool may_wait() const = 0;
  // Takes one check from its source's budget. It goes back if the credential proves a
  // principal and the request is admitted.
  virtual bool take_check() = 0;
  // Returns a function, safe on any thread, that makes the request ask again.
  virtual std::function<void()> waker() = 0;

 protected:
  ~Requester() = default;
};

struct Identity {
  const Principal* principal = nullptr;
  std::shared_ptr<const Principal> owner{};  // null if the principal is the policy's
  bool pending = false;
  bool unchecked = false;  // there was no capacity to find out

  static Identity of(std::shared_ptr<const Principal> verified) {
    return {verified.get(), std::move(verified)};
  }
};

// Verifies the credentials that are not our own API keys. Safe on any thread, and never blocks.
class Verifier {
 public:
  virtual ~Verifier() = default;

  // If the result is pending, the requester has been asked for a waker, and must call again.
  virtual Identity identify(const Credential& credential, Now now, Requester& requester) const = 0;
  // Whether a cookie of this one's name has ever proved a principal without any other.
  virtual bool has_verified_alone(const Credential& cookie) const = 0;
};

}  // namespace edgelimit
