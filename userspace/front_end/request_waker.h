#pragma once

#include <functional>
#include <memory>

#include "net/loop.h"

namespace edgelimit {

// Lets other threads resume a request that waits in admission, on the thread of its loop.
class RequestWaker {
 public:
  RequestWaker(Loop& loop, std::function<void()> resume)
      : loop_(loop), resume_(std::move(resume)) {}

  // The result is safe on any thread, and may outlive this object.
  std::function<void()> make() {
    if (!current_) current_ = std::make_shared<std::function<void()>>(resume_);
    return [&loop = loop_, weak = std::weak_ptr(current_)] {
      loop.post([weak] {
        if (const auto resume = weak.lock()) (*resume)();
      });
    };
  }

  // The request has ended, so the functions that were made for it do nothing from now on.
  void cancel() { current_.reset(); }

 private:
  Loop& loop_;
  std::function<void()> resume_;
  std::shared_ptr<std::function<void()>> current_;
};

}  // namespace edgelimit
