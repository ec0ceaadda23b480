// Under whom the ledger counts what a client holds, and the bounds of that holder.
#pragma once

#include "admission/worker_context.h"

namespace edgelimit {

Holder holder_of(const Address& address, WorkerContext& worker, Instant now);
Holder holder_of(const Principal& principal, const Policy& policy);

}  // namespace edgelimit
