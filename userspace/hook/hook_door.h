#pragma once

#include "admission/gate.h"
#include "http/door.h"

namespace edgelimit {

// One worker's forward-auth endpoint: /check and /check/nginx.
class HookDoor final : public Door {
 public:
  HookDoor(Loop& loop, Gate& gate, std::shared_ptr<const TlsServer> tls)
      : loop_(loop), gate_(gate), tls_(std::move(tls)) {}

  std::shared_ptr<const TlsServer> tls() override { return tls_; }
  Holder holder_of(const Peer& peer) override;
  Pressure accepts_until() const override { return Pressure::exhausted; }
  bool welcome(Peer& peer) override;

 private:
  std::unique_ptr<Exchange> make_exchange() override;

  Loop& loop_;
  Gate& gate_;
  std::shared_ptr<const TlsServer> tls_;
};

}  // namespace edgelimit
