#include "hook/wait_budget.h"

namespace edgelimit::hook {

bool WaitBudget::take(Source source, std::size_t bytes) {
  const std::scoped_lock lock(mutex_);
  const auto found = held_.find(source.key);
  if ((found != held_.end() ? found->second : 0) + bytes > left_) return false;
  held_[source.key] += bytes;
  left_ -= bytes;
  return true;
}

void WaitBudget::give_back(Source source, std::size_t bytes) noexcept {
  const std::scoped_lock lock(mutex_);
  const auto found = held_.find(source.key);
  found->second -= bytes;
  if (found->second == 0) held_.erase(found);
  left_ += bytes;
}

}  // namespace edgelimit::hook
