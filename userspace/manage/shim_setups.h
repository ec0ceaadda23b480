#pragma once

#include "base/published.h"
#include "shim/setup.h"

namespace edgelimit {

// The shim's setup in force, which a reload replaces and DNS updates. Safe on any thread.
class ShimSetups {
 public:
  const Published<ShimSetup>& published() const { return published_; }

  void replace(std::shared_ptr<const ShimSetup> setup) {
    const std::scoped_lock lock(mutex_);
    published_.publish(std::move(setup));
  }

  // Blocks on DNS.
  void resolve_upstreams() {
    const std::shared_ptr<const ShimSetup> current = published_.get();
    auto next = std::make_shared<ShimSetup>(*current);
    next->upstream.upstreams =
        std::make_shared<Upstreams>(current->config.upstream, current->upstream.upstreams.get());
    const std::scoped_lock lock(mutex_);
    if (published_.get() == current &&
        !next->upstream.upstreams->has_same_addresses(*current->upstream.upstreams))
      published_.publish(std::move(next));
  }

 private:
  std::mutex mutex_;  // keeps new addresses from undoing a reload
  Published<ShimSetup> published_;
};

}  // namespace edgelimit
