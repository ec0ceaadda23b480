#pragma once

#include "admission/gate.h"
#include "rpc/rpc_server.h"

namespace edgelimit {

// The two gRPC hooks: Envoy's rate limit service and our own Check.
class RpcHooks {
 public:
  explicit RpcHooks(Core& core);
  ~RpcHooks();

  AsyncServices services();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace edgelimit
