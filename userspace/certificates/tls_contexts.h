// Loads the certificates that a configuration names. Each function returns null if its TLS is not
// in use, and throws if a certificate, key or CA file is unusable.
#pragma once

#include "config/config.h"
#include "net/tls.h"

namespace edgelimit {

std::shared_ptr<const TlsServer> load_shim_tls(const Config::Shim::Tls& config);
std::shared_ptr<const TlsClient> load_upstream_tls(const Config::Shim& config);
// For a listener whose clients must have a certificate.
std::shared_ptr<const TlsServer> load_mutual_tls(const MutualTls& config);

}  // namespace edgelimit
