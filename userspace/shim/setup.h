#pragma once

#include "upstream/upstreams.h"

namespace edgelimit {

// What the shim makes of a configuration: certificates loaded, and upstreams resolved.
struct ShimSetup {
  // Blocks on DNS. Throws if a certificate, key or CA file is unusable.
  ShimSetup(const Config::Shim& its_config, const ShimSetup* earlier);

  Config::Shim config;
  std::shared_ptr<const TlsServer> tls;
  UpstreamSetup upstream;
};

}  // namespace edgelimit
