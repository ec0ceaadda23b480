#include "shim/setup.h"

#include "base/file.h"
#include "certificates/tls_contexts.h"

namespace edgelimit {

ShimSetup::ShimSetup(const Config::Shim& its_config, const ShimSetup* earlier)
    : config(its_config), certificates(config.tls), upstream_tls(load_upstream_tls(config)) {
  const auto is_checked = [](const PoolSpec& spec) { return spec.health.has_value(); };
  if (upstream_tls && !config.upstream_ca.empty() && std::ranges::any_of(config.pools, is_checked))
    upstream_authorities = read_file(config.upstream_ca);
  for (const PoolSpec& spec : config.pools) {
    const UpstreamSetup* before = earlier != nullptr ? earlier->find_pool(spec.name) : nullptr;
    auto slow_clients = before != nullptr ? before->slow_clients : std::make_shared<SlowClients>();
    // A server's connections and health belong to the name and the check that they were made with.
    if (before != nullptr &&
        (before->spec.server_name != spec.server_name || before->spec.health != spec.health))
      before = nullptr;
    pools.push_back({spec,
                     std::make_shared<Upstreams>(
                         spec.servers, before != nullptr ? before->upstreams.get() : nullptr),
                     std::move(slow_clients), upstream_tls, config.connect_timeout,
                     config.upstream_timeout, config.stream_timeout});
  }
  if (earlier == nullptr) return;
  for (const UpstreamSetup& pool : earlier->pools) {
    if (find_pool(pool.spec.name) == nullptr) retired.push_back(pool);
  }
}

const UpstreamSetup* ShimSetup::find_pool(std::string_view name) const {
  for (const auto* list : {&pools, &retired}) {
    for (const UpstreamSetup& pool : *list) {
      if (pool.spec.name == name) return &pool;
    }
  }
  return nullptr;
}

}  // namespace edgelimit
