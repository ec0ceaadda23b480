#include "manage/manager.h"

#include <spdlog/spdlog.h>

#include "base/error.h"
#include "base/file.h"
#include "config/lint.h"
#include "config/settings.h"
#include "policy/fresh_allowances.h"
#include "policy/version.h"

namespace edgelimit {
namespace {

std::optional<std::string> value_in(const subjects::State& state, std::string_view subject) {
  const auto found = state.find(std::string(subject));
  return found == state.end() ? std::nullopt : std::optional(found->second);
}

std::vector<Edit> file_edits(const std::string& text) {
  return {{.subject = std::string(subjects::file), .after = text},
          {.subject = std::string(subjects::disk), .after = to_hex(sha256(text))}};
}

Adjustments adjustments_in(const subjects::State& state) {
  Adjustments adjustments;
  for (const auto& [subject, value] : state) {
    try {
      subjects::apply(subject, value, adjustments);
    } catch (const Error& error) {
      throw Error("the state database has an entry that makes no sense: {}", error.what());
    }
  }
  return adjustments;
}

}  // namespace

Manager::Manager(Loop& loop, Config config, ConfigSource source,
                 std::function<ConfigSource()> reread)
    : loop_(loop),
      reread_(std::move(reread)),
      state_lock_(lock_state_folder(config.daemon.state_dir)),
      database_(config.daemon.state_dir / "state.db"),
      state_(subjects::read_canonical_state(database_)),
      adjustments_(adjustments_in(state_)),
      loaded_{std::move(source), std::move(config), nullptr, nullptr},
      tables_(loaded_.config, database_.secret(), load_at_start()),
      shared_(tables_.limiter()),
      access_log_(shared_.telemetry),
      revision_(database_.revision()) {
  if (!loaded_.config.fleet.redis.empty()) join_fleet();
  put_in_force(std::make_shared<Policy>(loaded_.config, adjustments_, Now::read().wall));
}

// A rollback stays in force over a restart, until the file is edited or reloaded.
std::vector<std::string> Manager::load_at_start() {
  std::vector<Edit> edits = file_edits(loaded_.source.text);
  ConfigSource source = loaded_.source;
  if (value_in(state_, subjects::disk) == edits.back().after) {
    source.text = value_in(state_, subjects::file).value_or(source.text);
    edits.clear();
  }
  std::vector<std::string> notes;
  const bool rolled_back = source.text != loaded_.source.text;
  loaded_ = prepare(source, rolled_back ? load_config(source) : loaded_.config, notes);
  if (rolled_back)
    notes.emplace_back("a rollback is in force in place of the file, until the next reload");
  for (const std::string& note : notes) spdlog::warn("{}", note);
  for (Edit& edit : edits) {
    edit.before = value_in(state_, edit.subject);
    state_[edit.subject] = edit.after.value_or("");
  }
  attempt("history", [&] {
    if (!edits.empty())
      database_.commit(
          {.time = Now::read().wall, .who = "edgelimitd", .action = "start", .edits = edits});
  });
  const std::set<std::string> names = interfaces_for(loaded_.config);
  return {names.begin(), names.end()};
}

void Manager::join_fleet() {
  Fleet::Callbacks callbacks{
      .on_changes =
          [this](std::vector<FleetChange> changes) {
            loop_.post([this, changes = std::move(changes)] {
              fleet_changes_.receive(changes);
              take_fleet_changes();
            });
          },
      .on_block =
          [this, &meter = shared_.telemetry.add_meter()](Source source, Nanos left) {
            meter.add_block_event(source.network(policy()->prefixes()).address, left,
                                  Now::read().wall, "(another node)");
          },
      .on_new_epoch =
          [this] {
            loop_.post([this] {
              attempt("fleet", [this] { fleet_->announce_changes(database_.fleet_records()); });
            });
          }};
  // Nodes whose state folders are copies of one another still differ in name or boot.
  const std::string id =
      to_hex(sha256(fmt::format("{} {} {}", database_.secret(), loaded_.config.fleet.node,
                                read_file("/proc/sys/kernel/random/boot_id"))));
  fleet_ = std::make_unique<Fleet>(loaded_.config.fleet, id.substr(0, 16), shared_.limiter,
                                   std::move(callbacks));
  shared_.fleet = fleet_.get();
}

Manager::Loaded Manager::prepare(ConfigSource source, Config config,
                                 std::vector<std::string>& notes) {
  const Config& running = loaded_.config;
  for (const Setting& setting : all_settings()) {
    if (setting.changes != Setting::Changes::on_restart ||
        setting.access.show(config) == setting.access.show(running))
      continue;
    notes.push_back(
        fmt::format("{} has changed, and takes effect at the next restart", setting.name));
    setting.access.copy(config, running);
  }
  const bool listens = !config.shim.listen.empty() || !config.shim.tls.listen.empty();
  const bool shares =
      config.limits.scope == Scope::fleet ||
      std::ranges::any_of(config.rules, [](const RuleSpec& spec) { return spec.rule.fleet; });
  const auto shim = std::make_shared<ShimSetup>(config.shim, shim_setups_.get().get());
  if ((listens && config.shim.upstream.empty()) ||
      (!config.shim.tls.listen.empty() && !shim->tls)) {
    throw Error(
        "the shim's listeners are open, and need their upstream and certificate; restart to close "
        "them");
  }
  if (shares && config.fleet.redis.empty())
    throw Error("fleet rules need fleet.redis, which is only read at the start; restart");
  auto identifier =
      std::make_shared<Identifier>(config.identity, fetcher_, loaded_.identifier.get());
  for (std::string& warning : lint(config, Now::read().wall)) notes.push_back(std::move(warning));
  for (std::string& problem : problems_in(config)) notes.push_back(std::move(problem));
  Certificates certificates(config, loaded_.identifier ? &loaded_.certificates : nullptr);
  return {std::move(source), std::move(config), std::move(identifier), shim,
          std::move(certificates)};
}

std::set<std::string> Manager::interfaces_for(const Config& config) const {
  std::set<std::string> names(config.kernel.interfaces.begin(), config.kernel.interfaces.end());
  std::erase_if(names, [&](const std::string& name) { return detached_.contains(name); });
  for (auto at = state_.lower_bound(std::string(subjects::interface_prefix));
       at != state_.end() && at->first.starts_with(subjects::interface_prefix); ++at) {
    names.insert(at->first.substr(subjects::interface_prefix.size()));
  }
  return names;
}

void Manager::attach_at_start() {
  const std::vector<std::string>& named = loaded_.config.kernel.interfaces;
  try {
    tables_.guard_only(interfaces_for(loaded_.config), {named.begin(), named.end()}, *policy());
  } catch (const std::runtime_error&) {
    // A start that fails leaves attached only what it found attached.
    for (const InterfaceStatus& interface : tables_.guard()->interfaces()) {
      if (!interface.adopted) tables_.guard()->detach(interface.name);
    }
    throw;
  }
  summarise();
}

Fleet& Manager::healthy_fleet() {
  if (!fleet_) throw Error("--fleet needs fleet.redis in the configuration");
  if (const std::string problem = fleet_->status().problem; !problem.empty())
    throw Error("the fleet is degraded, so nothing was changed: {}", problem);
  return *fleet_;
}

Receipt Manager::change(const Author& author, std::vector<Edit> edits) {
  return commit(author, std::move(edits));
}

Receipt Manager::note(const std::string& who, const std::string& action) {
  attempt("history", [&] {
    revision_ = database_.commit({.time = Now::read().wall, .who = who, .action = action});
  });
  return {revision_};
}

Receipt Manager::reload(const std::string& who) {
  Receipt receipt;
  try {
    const ConfigSource source = reread_();
    std::vector<std::string> notes;
    Loaded loaded = prepare(source, load_config(source), notes);
    receipt = commit({who, "reload"}, file_edits(source.text), std::move(loaded));
    receipt.notes.insert(receipt.notes.end(), notes.begin(), notes.end());
  } catch (const std::runtime_error& error) {
    troubles_["reload"] =
        fmt::format("the last reload failed, and the earlier policy stays: {}", error.what());
    throw;
  }
  troubles_.erase("reload");
  for (const auto& [name, value] : adjustments_.settings) {
    if (loaded_.config.provenance.contains(name)) {
      receipt.notes.push_back(fmt::format(
          R"({0} stays {1}, as set at run time; "unset {0}" gives the file's value)", name, value));
    }
  }
  for (const std::string& note : receipt.notes) spdlog::warn("{}", note);
  std::ranges::move(loaded_.certificates.findings(Now::read().wall).all(),
                    std::back_inserter(receipt.notes));
  return receipt;
}

Receipt Manager::roll_back(Author author, std::optional<std::int64_t> id) {
  if (!id) {
    // A list entry that has run out since leaves nothing to undo.
    id = database_.last_change_with([this](const Edit& edit) {
      return subjects::is_policy(edit.subject) && (edit.before || edit.subject != subjects::file) &&
             value_in(state_, edit.subject) == edit.after;
    }) - 1;
    if (*id < 1) throw Error("there is no change of policy to undo");
  }
  std::vector<Edit> edits;
  std::optional<Loaded> loaded;
  std::vector<std::string> notes;
  for (auto& [subject, value] : database_.state_at(*id)) {
    if (!subjects::is_policy(subject) || value == value_in(state_, subject)) continue;
    if (subject == subjects::file) {
      ConfigSource source = loaded_.source;
      source.text = value.value_or("");
      loaded = prepare(source, load_config(source), notes);
      notes.emplace_back("the file on disk is unchanged; fix it before the next reload");
    }
    edits.push_back({.subject = subject, .after = std::move(value)});
  }
  author.action = fmt::format("rollback to {}{}", *id, author.fleet ? " --fleet" : "");
  Receipt receipt = commit(author, std::move(edits), std::move(loaded));
  receipt.notes.push_back(fmt::format("the policy is as it was after change {}", *id));
  receipt.notes.insert(receipt.notes.end(), notes.begin(), notes.end());
  return receipt;
}

Receipt Manager::set_attached(const std::string& who, const std::string& interface, bool attached) {
  std::set<std::string> wanted = interfaces_for(loaded_.config);
  const bool named = std::ranges::count(loaded_.config.kernel.interfaces, interface) != 0;
  Receipt receipt{revision_};
  if (!attached && !wanted.contains(interface)) {
    if (!detach_unmanaged(interface))
      receipt.notes.push_back("the program was not attached to " + interface);
    return receipt;
  }
  if (attached) {
    wanted.insert(interface);
  } else {
    wanted.erase(interface);
  }
  with_interfaces(wanted, attached ? std::set{interface} : std::set<std::string>{}, *policy(), [&] {
    receipt = commit({who, (attached ? "attach " : "detach ") + interface},
                     {subjects::interface(interface, attached && !named)});
  });
  if (attached) {
    detached_.erase(interface);
  } else if (named) {
    detached_.insert(interface);
    receipt.notes.emplace_back("kernel.interfaces names it, so the next start attaches it again");
  }
  return receipt;
}

void Manager::with_interfaces(const std::set<std::string>& wanted,
                              const std::set<std::string>& required, const Policy& next,
                              const std::function<void()>& store) {
  try {
    tables_.guard_only(wanted, required, next);
    store();
  } catch (const std::runtime_error&) {
    attempt("kernel", [this] {
      tables_.guard_only(interfaces_for(loaded_.config), {}, *policy());
      tables_.apply(*policy());
    });
    throw;
  }
}

Receipt Manager::commit(const Author& author, std::vector<Edit> edits, std::optional<Loaded> loaded,
                        std::span<const FleetChange> from_fleet) {
  const Now now = Now::read();
  Adjustments adjustments = adjustments_;
  for (const Edit& edit : edits) subjects::apply(edit.subject, edit.after, adjustments);
  if (adjustments.lists.size() > max_listed)
    throw Error("the lists would pass their limit of {} networks", max_listed);
  if (adjustments.keys.size() > max_added_keys)
    throw Error("more than {} keys would have been added", max_added_keys);
  auto policy =
      std::make_shared<Policy>((loaded ? *loaded : loaded_).config, adjustments, now.wall);
  std::vector<std::string> notes = fresh_allowances(*this->policy(), *policy);
  std::vector<FleetChange> posted;
  if (author.fleet) posted = FleetChanges::post(healthy_fleet(), author.who, edits);

  for (Edit& edit : edits) edit.before = value_in(state_, edit.subject);
  std::erase_if(edits, [](const Edit& edit) { return edit.before == edit.after; });
  const bool news = !edits.empty() || from_fleet.empty();
  const auto store = [&] {
    const Change change{0, now.wall, author.who, news ? author.action : "", edits};
    revision_ = std::max(revision_, database_.commit(change, from_fleet));
  };
  if (loaded) {
    const Config::Kernel& before = loaded_.config.kernel;
    std::set<std::string> required = interfaces_for(loaded->config);
    // An interface that was missing already must not stand in the way of other changes.
    if (loaded->config.kernel.mode == before.mode) {
      for (const std::string& name : interfaces_for(loaded_.config)) required.erase(name);
    }
    with_interfaces(interfaces_for(loaded->config), required, *policy, store);
    loaded_ = *std::move(loaded);
  } else {
    store();
  }

  for (const Edit& edit : edits) {
    state_.erase(edit.subject);
    if (edit.after) state_[edit.subject] = *edit.after;
  }
  fleet_changes_.made_here(posted);
  troubles_.erase("history");
  adjustments_ = std::move(adjustments);
  put_in_force(std::move(policy));
  if (news) spdlog::info("change {} by {}: {}", revision_, author.who, printable(author.action));
  Receipt receipt{revision_, edits.size(), std::move(notes)};
  if (fleet_ && !author.fleet && std::ranges::any_of(edits, [&](const Edit& edit) {
        return fleet_changes_.is_shared(edit.subject);
      })) {
    receipt.notes.emplace_back(
        "this undoes or overrides a change to the whole fleet on this node only; add --fleet for "
        "all");
  }
  return receipt;
}

void Manager::put_in_force(std::shared_ptr<const Policy> policy) {
  const std::shared_ptr<const Snapshot> earlier = shared_.snapshots.get();
  {
    const std::scoped_lock lock(shim_mutex_);
    if (loaded_.shim) shim_setups_.publish(std::exchange(loaded_.shim, nullptr));
  }
  access_log_.write_to(policy->config().daemon.access_log);
  policy_version_ = version_of(*policy);
  config_problems_ = problems_in(policy->config());
  if (fleet_) fleet_->configure(policy->config(), policy_version_);
  loaded_.identifier->maintain(loop_.now());
  shared_.snapshots.publish(std::make_shared<Snapshot>(Snapshot{policy, loaded_.identifier}));
  attempt("kernel", [&] { tables_.apply(*policy); });
  if (earlier && policy->is_looser_than(*earlier->policy)) shared_.limiter.sources().pardon();
}

void Manager::take_fleet_changes() {
  attempt("fleet", [this] {
    fleet_changes_.make_pending([this](const std::string& who, std::vector<Edit> edits,
                                       std::span<const FleetChange> records) {
      commit({who, "change from the fleet"}, std::move(edits), {}, records);
    });
  });
}

void Manager::drop_expired_listings(WallTime now) {
  std::vector<std::string> expired;
  std::erase_if(adjustments_.lists, [&](const auto& entry) {
    if (entry.second.expires > now) return false;
    expired.push_back(subjects::listing(entry.first.first, entry.first.second, {}).subject);
    state_.erase(expired.back());
    fleet_changes_.forget(expired.back());
    return true;
  });
  put_in_force(std::make_shared<Policy>(loaded_.config, adjustments_, now));
  database_.discard(expired);
}

void Manager::maintain() {
  const Now now = Now::read();
  loaded_.identifier->maintain(now.steady);
  attempt("upkeep", [&] {
    tables_.maintain();
    if (policy()->lists_change_at() <= now.wall) drop_expired_listings(now.wall);
  });
  if (troubles_.contains("kernel")) attempt("kernel", [this] { tables_.apply(*policy()); });
  if (fleet_changes_.has_pending()) take_fleet_changes();
  log_certificates(now.wall);
  summarise();
}

void Manager::log_certificates(WallTime now) {
  Certificates::Findings findings = loaded_.certificates.findings(now);
  if (findings == logged_certificates_) return;
  for (const std::string& finding : findings.all()) spdlog::warn("{}", finding);
  logged_certificates_ = std::move(findings);
}

void Manager::attempt(const std::string& what, const std::function<void()>& work) {
  try {
    work();
    troubles_.erase(what);
  } catch (const std::runtime_error& error) {
    if (std::exchange(troubles_[what], error.what()) != error.what())
      spdlog::error("{}", error.what());
  }
}

void Manager::resolve_upstreams() {
  const std::shared_ptr<const ShimSetup> current = shim_setups_.get();
  auto next = std::make_shared<ShimSetup>(*current);
  next->upstream.upstreams =
      std::make_shared<Upstreams>(current->config.upstream, current->upstream.upstreams.get());
  const std::scoped_lock lock(shim_mutex_);
  if (shim_setups_.get() == current &&
      !next->upstream.upstreams->has_same_addresses(*current->upstream.upstreams))
    shim_setups_.publish(std::move(next));
}

std::shared_ptr<const Summary> Manager::summary(Nanos patience) {
  const auto done = std::make_shared<std::promise<void>>();
  const std::future<void> fresh = done->get_future();
  loop_.post([this, done] {
    summarise();
    done->set_value();
  });
  fresh.wait_for(patience);
  return summaries_.get();
}

void Manager::summarise() {
  std::vector<std::string> all = tables_.problems();
  const auto add = [&](const std::vector<std::string>& more) {
    all.insert(all.end(), more.begin(), more.end());
  };
  add(shim_setups_.get()->upstream.upstreams->problems());
  add(config_problems_);
  Certificates::Findings certificates = loaded_.certificates.findings(Now::read().wall);
  add(certificates.problems);
  add(loaded_.identifier->problems());
  add({access_log_.problem()});
  for (const auto& [what, trouble] : troubles_) all.push_back(trouble);
  if (const std::string problem = fleet_ ? fleet_->status().problem : ""; !problem.empty())
    all.push_back("fleet: " + problem);
  std::erase(all, "");
  auto made =
      std::make_shared<Summary>(Summary{policy(), policy_version_, revision_, std::move(all)});
  made->warnings = std::move(certificates.warnings);
  if (const Guard* guard = tables_.guard()) {
    made->interfaces = guard->interfaces();
    made->packets = guard->maps().totals();
  }
  summaries_.publish(std::move(made));
}

}  // namespace edgelimit
