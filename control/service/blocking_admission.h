#pragma once

#include <semaphore>

#include "admission/admission.h"

namespace edgelimit {

// An admission for a thread that can afford to block while it waits.
class BlockingAdmission {
 public:
  explicit BlockingAdmission(SharedState& shared)
      : worker(shared),
        admission(worker, [this] { return [woken = woken_] { woken->release(); }; }) {}

  const Decision& decide(const Request& request) {
    while (!admission.decide(request, Now::read())) woken_->acquire();
    return admission.decision();
  }

  WorkerContext worker;
  Admission admission;

 private:
  std::shared_ptr<std::binary_semaphore> woken_ = std::make_shared<std::binary_semaphore>(0);
};

}  // namespace edgelimit
