#include "manage/summary.h"

namespace edgelimit {

Summary Summary::of(Enforcement& enforcement, const Problems& problems, ParentReport report,
                    std::int64_t revision) {
  const LoadedConfig& loaded = *enforcement.loaded();
  Summary summary{enforcement.policy(), enforcement.policy_version(), revision};
  const auto add = [&](const std::vector<std::string>& more) {
    summary.problems.insert(summary.problems.end(), more.begin(), more.end());
  };
  Certificates::Findings certificates = enforcement.certificates().findings(Now::read().wall);
  add({enforcement.tables.problem(), report.kernel_problem});
  for (const InterfaceStatus& interface : report.interfaces) {
    if (!interface.mode) add({interface.name + " is not guarded: " + interface.reason});
    if (!interface.problem.empty())
      add({interface.name + " may not be guarded: " + interface.problem});
  }
  const std::shared_ptr<const ShimSetup> shim = enforcement.shim_setups.published().get();
  for (const UpstreamSetup& pool : shim->pools) add(pool.upstreams->problems(Now::read().steady));
  add(loaded.problems);
  add(certificates.problems);
  add({enforcement.shim_setups.certificate_problem()});
  add(loaded.identifier->problems());
  add({enforcement.access_log.problem()});
  add(problems.all());
  if (enforcement.fleet) {
    const FleetStatus fleet = enforcement.fleet->status();
    if (!fleet.problem.empty()) add({"fleet: " + fleet.problem});
    if (fleet.is_full) {
      add(
          {"fleet: Redis has as many keys as fleet.max_keys allows, so new anonymous sources are "
           "treated as if it were away; if this is no crowd, raise it"});
    }
  }
  std::erase(summary.problems, "");
  summary.warnings = std::move(certificates.warnings);
  if (!report.processes.recent_loss.empty())
    summary.warnings.push_back(report.processes.recent_loss);
  summary.interfaces = std::move(report.interfaces);
  summary.processes = std::move(report.processes);
  if (const Guard* guard = enforcement.tables.guard()) summary.packets = guard->maps().totals();
  return summary;
}

}  // namespace edgelimit
