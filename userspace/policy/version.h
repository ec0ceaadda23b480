#pragma once

#include "policy/policy.h"

namespace edgelimit {

// Eight hex digits, equal on nodes that would decide alike, whatever their addresses and files.
std::string version_of(const Policy& policy);

// Gives the same for one policy after another, without hashing again what has not changed.
class PolicyVersion {
 public:
  PolicyVersion();
  ~PolicyVersion();

  std::string of(const std::shared_ptr<const Policy>& policy);

 private:
  struct Head;

  std::unique_ptr<Head> head_;
  std::shared_ptr<const Policy> policy_;
  std::uint64_t fingerprint_ = 0;  // of `policy_`, without its registry
};

}  // namespace edgelimit
