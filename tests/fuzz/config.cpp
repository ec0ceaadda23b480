// A file is refused with its name, or gives a policy that can be linted and enforced.
#include "base/error.h"
#include "config/lint.h"
#include "config/load.h"
#include "policy/version.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/rig.h"

namespace edgelimit {

void fuzz(std::string_view input) {
  // This key, which escapes could also spell, would have the fuzzer open files of its choosing.
  const std::string lower = lowered(input);
  if (lower.find("keys_file") != std::string::npos || lower.find("\\u") != std::string::npos)
    return;
  ConfigSource source;
  source.file = "/fuzz.toml";
  source.text = input;
  Config config;
  try {
    config = load_config(source);
  } catch (const Error& error) {
    require(std::string_view(error.what()).starts_with("/fuzz.toml:"), "an error names the file");
    return;
  }
  lint(config, start.wall);
  const Policy policy(config, {}, start.wall);
  require(version_of(policy) == version_of(Policy(config, {}, start.wall)),
          "one file has one version");
  for (const Rule* rule : policy.rules()) {
    if (rule->home != Home::rules || rule->dry_run) continue;
    Rig rig;
    const std::uint32_t all = spends_permits(rule->limit.kind) ? rule->limit.permits : 1;
    require(rig.ask(*rule, all).admitted(), "a fresh client may spend the whole limit");
    if (!spends_permits(rule->limit.kind)) continue;
    const Answer refusal = rig.ask(*rule);
    require(!refusal.admitted(), "and no more");
    require(rig.peek(*rule, refusal.wait).admitted(), "it is admitted after its wait");
  }
}

}  // namespace edgelimit
