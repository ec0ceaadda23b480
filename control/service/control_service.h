#pragma once

#include "monitor/health.h"

namespace grpc {
class Service;
}  // namespace grpc

namespace edgelimit {

// The gRPC service behind edgelimitctl.
class ControlService {
 public:
  ControlService(Manager& manager, const Vitals& vitals);
  ~ControlService();

  grpc::Service* service();

 private:
  class Calls;
  std::unique_ptr<Calls> calls_;
};

}  // namespace edgelimit
