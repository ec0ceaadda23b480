#pragma once

#include <mutex>

#include "identity/credential_cache.h"
#include "identity/recent_counts.h"

namespace edgelimit {

// Bounds the CPU time that goes on wrong signatures, for one source and for all. Right ones cost
// nothing here. Thread-safe.
//
// One source may waste 2% of a core, and all together a quarter. When that runs short, sources
// that have sent a wrong signature in the last minute are refused first.
class SignatureBudget {
 public:
  bool allows(Source source, Instant now);
  void charge(Source source, Nanos wasted, Instant now);

  // Why signatures are going unchecked, or empty. One source that is over its own share is no
  // problem.
  std::string problem(Instant now);

 private:
  // Time that has been wasted and is being forgiven at a steady rate.
  struct Debt {
    Nanos amount{};
    Instant since{};

    Nanos left(Instant now, unsigned percent) const;
  };

  Digest digest_of(Source source) const;

  Digest key_ = random_digest();
  std::mutex mutex_;
  CredentialCache<Debt> by_source_;
  Debt in_all_;
  RecentCounts refused_;
};

}  // namespace edgelimit
