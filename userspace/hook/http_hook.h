#pragma once

#include "admission/worker_context.h"
#include "http/service.h"

namespace edgelimit {

// One worker's forward-auth endpoint: /check and /check/nginx.
class HttpHookService final : public HttpService {
 public:
  HttpHookService(Loop& loop, WorkerContext& worker, std::shared_ptr<const TlsServer> tls)
      : loop_(loop), worker_(worker), tls_(std::move(tls)) {}

  std::shared_ptr<const TlsServer> tls() override { return tls_; }
  Holder holder_of(const Peer& peer) override;
  Pressure accepts_until() const override { return Pressure::exhausted; }
  bool accept_peer(Peer& peer) override;

 private:
  std::unique_ptr<Exchange> make_exchange() override;

  Loop& loop_;
  WorkerContext& worker_;
  std::shared_ptr<const TlsServer> tls_;
};

}  // namespace edgelimit
