#include "shim/setup.h"

#include "certificates/tls_contexts.h"

namespace edgelimit {

ShimSetup::ShimSetup(const Config::Shim& its_config, const ShimSetup* earlier)
    : config(its_config),
      tls(load_shim_tls(config.tls)),
      upstream{
          std::make_shared<Upstreams>(
              config.upstream, earlier != nullptr ? earlier->upstream.upstreams.get() : nullptr),
          load_upstream_tls(config), config.connect_timeout, config.upstream_timeout,
          config.stream_timeout} {}

}  // namespace edgelimit
