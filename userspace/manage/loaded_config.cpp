#include "manage/loaded_config.h"

#include "base/error.h"
#include "config/lint.h"
#include "config/settings.h"

namespace edgelimit {
namespace {

// A setting is shown without its credentials, so those of Redis are compared apart.
bool has_changed(const Setting& setting, const Config& config, const Config& running) {
  if (setting.access.show(config) != setting.access.show(running)) return true;
  const auto credentials = [](const RedisUrl& url) { return std::tie(url.user, url.password); };
  return setting.name == "fleet.redis" &&
         !std::ranges::equal(config.fleet.redis, running.fleet.redis, {}, credentials, credentials);
}

// Returns the names of the settings that it has put back.
std::vector<std::string> keep_restart_settings(Config& config, const Config& running) {
  std::vector<std::string> names;
  for (const Setting& setting : all_settings()) {
    if (setting.changes != Setting::Changes::on_restart || !has_changed(setting, config, running))
      continue;
    names.emplace_back(setting.name);
    setting.access.copy(config, running);
    config.provenance.erase(names.back());
    if (const auto earlier = running.provenance.find(setting.name);
        earlier != running.provenance.end())
      config.provenance.insert(*earlier);
  }
  return names;
}

// The settings that were put back may need others that the new configuration no longer has.
void check_without_restart(const Config& config, const ShimSetup& shim) {
  const bool listens = !config.shim.listen.empty() || !config.shim.tls.listen.empty();
  if ((listens && config.shim.pools.empty()) ||
      (!config.shim.tls.listen.empty() && !shim.certificates.tls())) {
    throw Error(
        "the shim's listeners are open, and need their upstream and certificate; restart to close "
        "them");
  }
  const bool shares =
      config.limits.scope == Scope::fleet ||
      std::ranges::any_of(config.rules, [](const RuleSpec& spec) { return spec.rule.fleet; });
  if (shares && config.fleet.redis.empty())
    throw Error("fleet rules need fleet.redis, which is only read at the start; restart");
}

}  // namespace

LoadedConfig::LoadedConfig(ConfigSource its_source, Config parsed, const Running& running,
                           Fetcher& fetcher)
    : source(std::move(its_source)), config(std::move(parsed)) {
  const LoadedConfig* earlier = running.loaded.get();
  if (running.restart_settings) waiting = keep_restart_settings(config, *running.restart_settings);
  for (const std::string& name : waiting)
    notes.push_back(name + " has changed, and takes effect at the next restart");
  shim = std::make_shared<ShimSetup>(config.shim, running.shim.get());
  check_without_restart(config, *shim);
  identifier = std::make_shared<Identifier>(
      config.identity, fetcher, earlier != nullptr ? earlier->identifier.get() : nullptr);
  std::ranges::move(lint(config, Now::read().wall), std::back_inserter(notes));
  problems = problems_in(config);
  std::ranges::copy(problems, std::back_inserter(notes));
  certificates = earlier != nullptr ? earlier->certificates : Certificates::of_others(config);
  entries = ConfiguredEntries::take_from(config);
}

}  // namespace edgelimit
