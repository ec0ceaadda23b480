#pragma once

#include "admission/worker_context.h"
#include "rpc/rpc_server.h"

namespace edgelimit {

// The two gRPC hooks: Envoy's rate limit service and our own Check.
class RpcHooks {
 public:
  explicit RpcHooks(SharedState& shared);
  ~RpcHooks();

  AsyncServices services();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace edgelimit
