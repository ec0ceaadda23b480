#include <iostream>

#include "base/error.h"
#include "control/ctl/commands.h"
#include "control/ctl/output.h"
#include "fleet/redis_tls.h"
#include "identity/fetcher.h"
#include "identity/identifier.h"
#include "policy/lint.h"
#include "policy/load.h"
#include "shim/certificates.h"
#include "shim/setup.h"

namespace edgelimit::ctl {

void check(const Invocation& invocation) {
  const std::string file = invocation.argument(0);
  const Config config = load_config(ConfigSource::read(file));

  // Loading these is what checks the certificates and keys. Upstreams' names are left unresolved.
  Fetcher fetcher;
  const Identifier identifier(config.identity, fetcher, nullptr);
  Config::Shim shim = config.shim;
  for (Url& url : shim.upstream) url.host = "127.0.0.1";
  const ShimSetup setup(shim, nullptr);
  for (const MutualTls& tls : {config.daemon.control_tls, config.hook.tls}) {
    if (!tls.cert.empty()) const TlsServer server({{{tls.cert, tls.key}}, tls.client_ca, true});
  }
  const auto redis_tls = RedisTls::of(config.fleet);

  const WallTime now = Now::read().wall;
  auto [problems, warnings] = Certificates(config).findings(now);
  std::ranges::move(problems_in(config), std::back_inserter(problems));
  std::ranges::move(lint(config, now), std::back_inserter(warnings));
  if (invocation.json()) {
    print_json({{"valid", problems.empty()},
                {"routes", config.routes.size()},
                {"rules", config.rules.size()},
                {"keys", config.keys->size()},
                {"problems", boost::json::array(problems.begin(), problems.end())},
                {"warnings", boost::json::array(warnings.begin(), warnings.end())}});
  } else {
    for (const std::string& warning : warnings) std::cout << "warning: " << warning << '\n';
    for (const std::string& problem : problems) std::cout << "problem: " << problem << '\n';
    if (problems.empty()) {
      std::cout << file << " is valid: " << config.routes.size() << " routes, "
                << config.rules.size() << " rules, " << config.keys->size() << " keys\n";
    }
  }
  if (!problems.empty()) {
    throw Error("{} would load, but has {} problem{}", file, problems.size(),
                problems.size() == 1 ? "" : "s");
  }
}

}  // namespace edgelimit::ctl
