#include "kernel/guard.h"

#include <net/if.h>
#include <spdlog/spdlog.h>

#include "base/error.h"
#include "registry/registry.h"

namespace edgelimit {
namespace {

constexpr const char* pin_root = "/sys/fs/bpf/edgelimit";

// The kernel reads each field while we write it.
template <class T>
void store(T& field, std::type_identity_t<T> value) {
  std::atomic_ref(field).store(value, std::memory_order_release);
}

}  // namespace

FilePath pin_folder_for(const FilePath& state_dir) {
  std::string path = std::filesystem::weakly_canonical(std::filesystem::absolute(state_dir));
  if (path.ends_with('/')) path.pop_back();
  // The BPF file system allows no dots in names. The digest keeps apart what that makes alike.
  std::string name = path.substr(path.size() - std::min<std::size_t>(path.size(), 200));
  std::ranges::replace_if(name, [](char c) { return !is_letter(c) && !is_digit(c); }, '-');
  return FilePath(pin_root) / (to_hex(sha256(path)).substr(0, 12) + name);
}

std::vector<FilePath> pin_folders() {
  std::error_code none;
  return {std::filesystem::directory_iterator(pin_root, none), {}};
}

std::optional<KernelMaps> find_earlier_maps(const FilePath& pin_folder,
                                            const std::vector<std::string>& interfaces) {
  const auto attempt = [](const auto& find) -> std::optional<KernelMaps> {
    try {
      return find();
    } catch (const Error& error) {
      spdlog::warn("nothing can be carried over from the BPF maps of an earlier run: {}",
                   error.what());
      return std::nullopt;
    }
  };
  if (auto maps = attempt([&] { return KernelMaps::from_pins(pin_folder); })) return maps;
  // Pins do not outlive a private mount namespace, but an attached program keeps its maps.
  for (const std::string& name : interfaces) {
    for (const Attachment& found : find_attachments(::if_nametoindex(name.c_str()))) {
      if (auto maps = attempt([&] { return KernelMaps::from_program(found.program_id); }))
        return maps;
    }
  }
  return std::nullopt;
}

bool is_guarded_with(const KernelMaps& maps, unsigned ifindex) {
  return std::ranges::any_of(find_attachments(ifindex), [&](const Attachment& found) {
    return std::ranges::count(map_ids_of(found.program_id), maps.id()) != 0;
  });
}

Guard::Guard(KernelMaps maps) : maps_(std::move(maps)), clock_(maps_) {
  set_clock();
}

void Guard::set_clock() {
  store(maps_.settings().tick_ns, KernelClock::tick_length());
  store(maps_.settings().clock_offset_ns, clock_.offset());
}

void Guard::apply(const Policy& policy, Now now) {
  knows_lists_ = false;
  update(policy, {}, now);
}

void Guard::update(const Policy& policy, std::span<const ChangedListing> changed, Now now) {
  // It stays false if memory runs out here, and the next call then starts afresh.
  if (std::exchange(knows_lists_, false)) {
    for (const auto& [network, was_denied] : changed) unwritten_.try_emplace(network, was_denied);
  } else {
    for (const auto& [network, entry] : maps_.read_lists())
      unwritten_[network] = entry.listing == EL_DENIED;
    for (const Network& network : policy.registry().lists.networks_in_force())
      unwritten_.try_emplace(network, false);
  }
  knows_lists_ = true;
  write_settings(policy);
  write_lists(policy.registry(), now);
}

void Guard::write_settings(const Policy& policy) {
  const Config& config = policy.config();
  el_settings& settings = maps_.settings();
  store(settings.dry_run, config.limits.dry_run);
  store(settings.enabled, config.limits.enabled);
  store(settings.authenticated_per_minute, config.limits.authenticated_per_minute);
  store(settings.unauthenticated_per_minute, config.limits.unauthenticated_per_minute);
  store(settings.block_after, config.kernel.block_after);
  store(settings.connections_per_second, config.kernel.connections_per_second);
  store(settings.packets_per_second, config.kernel.packets_per_second);
  store(settings.prefixes.ipv4_mask, policy.prefixes().masks().ipv4_mask);
  store(settings.prefixes.ipv6_mask, policy.prefixes().masks().ipv6_mask);

  std::vector<std::uint8_t> flags(std::size(maps_.ports().flags));
  for (const std::uint16_t port : config.kernel.ports) flags[port] |= EL_PORT_TCP;
  for (const std::uint16_t port : config.kernel.udp_ports) flags[port] |= EL_PORT_UDP;
  for (const auto* listeners : {&config.shim.listen, &config.shim.tls.listen}) {
    for (const Endpoint& endpoint : *listeners) {
      if (!endpoint.is_unix()) flags[endpoint.port] |= EL_PORT_TCP | EL_PORT_SHIM;
    }
  }
  for (std::size_t port = 0; port < flags.size(); ++port)
    store(maps_.ports().flags[port], flags[port]);
}

// Allowances go in before denials and come out after them, so no innocent client is caught between.
void Guard::write_lists(const Registry& registry, Now now) {
  const Lists& lists = registry.lists;
  for (const bool denials : {false, true}) {
    erase_if(unwritten_, [&](const auto& entry) {
      const std::optional<Listing> listing = lists.in_force(entry.first);
      if (!listing || (listing->as == Listed::denied) != denials) return false;
      const Nanos left = std::min<Nanos>(listing->expires - now.wall, 36500 * 24h);
      maps_.write_list(entry.first, denials ? EL_DENIED : EL_ALLOWED,
                       (now.steady + left).time_since_epoch().count());
      return true;
    });
  }
  // What is left is no longer listed.
  for (const bool denials : {true, false}) {
    for (const auto& [network, was_denied] : unwritten_) {
      if (was_denied == denials) maps_.erase_list(network);
    }
  }
  unwritten_ = decltype(unwritten_)();
  store(maps_.settings().has_allowed,
        lists.has_any(Listed::allowed) || lists.has_any(Listed::proxy));
  store(maps_.settings().has_denied, lists.has_any(Listed::denied));
}

void Guard::attach_to(Interface& interface, const std::string& name, AttachMode mode) {
  const unsigned ifindex = interface_index(name);
  Fd lock = interface.lock && interface.ifindex == ifindex ? Fd{} : lock_interface(name);
  const Attached attached = attach_program(name, mode, maps_);
  if (lock) interface.lock = std::move(lock);
  interface.wanted = mode;
  interface.ifindex = ifindex;
  interface.status = {name, attached.mode, attached.reason, attached.replaced};
  spdlog::info("{} {} in {} mode: {}",
               attached.replaced ? "took over the program on" : "attached to", name,
               name_of(attached.mode, attach_mode_names), attached.reason);
}

void Guard::attach(const std::string& name, AttachMode mode) {
  if (const auto found = interfaces_.find(name); found != interfaces_.end()) {
    if (!found->second.status.mode || found->second.wanted != mode)
      attach_to(found->second, name, mode);
    return;
  }
  Interface interface;
  attach_to(interface, name, mode);
  interfaces_[name] = std::move(interface);
}

void Guard::attach_when_possible(const std::string& name, AttachMode mode) {
  try {
    attach(name, mode);
  } catch (const Error& error) {
    Interface& interface = interfaces_[name];
    if (interface.status.reason != error.what())
      spdlog::warn("{} is not guarded: {}", name, error.what());
    interface.wanted = mode;
    interface.status = {name, std::nullopt, error.what()};
  }
}

// The lock, not the status, says whose the program is: a failed change of mode leaves one there.
void Guard::release(Interface& interface) {
  if (interface.lock) detach_program(interface.ifindex);
  interface.lock = {};
  interface.status.mode.reset();
}

void Guard::detach(const std::string& name) {
  const auto found = interfaces_.find(name);
  if (found == interfaces_.end()) return;
  release(found->second);
  interfaces_.erase(found);
  spdlog::info("detached from {}", name);
}

void Guard::inspect(Interface& interface, const std::string& name) {
  // A renamed interface keeps its program, until another takes the name that we were given.
  const unsigned named = ::if_nametoindex(name.c_str());
  if (named != 0 && named != interface.ifindex) release(interface);
  if (!interface.status.mode) return;
  std::array<char, IFNAMSIZ> current{};
  if (::if_indextoname(interface.ifindex, current.data()) != nullptr)
    interface.status.name = current.data();
  const std::vector<Attachment> found = find_attachments(interface.ifindex);
  if (std::ranges::count(found, *interface.status.mode, &Attachment::mode) == 0)
    interface.status.mode.reset();
}

void Guard::maintain() {
  set_clock();
  // Every stale lock goes before any is taken, because two interfaces may have swapped names.
  for (auto& [name, interface] : interfaces_) inspect(interface, name);
  for (const auto& [name, interface] : interfaces_) attach_when_possible(name, interface.wanted);
}

std::vector<InterfaceStatus> Guard::interfaces() const {
  std::vector<InterfaceStatus> all;
  for (const auto& [name, interface] : interfaces_) {
    all.push_back(interface.status);
    if (interface.status.name != name) all.back().reason += "; renamed from " + name;
  }
  return all;
}

std::vector<std::string> Guard::names() const {
  std::vector<std::string> all;
  all.reserve(interfaces_.size());
  for (const auto& [name, interface] : interfaces_) all.push_back(name);
  return all;
}

}  // namespace edgelimit
