#include "kernel/maps.h"

#include <bpf/bpf.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <spdlog/spdlog.h>
#include <sys/mount.h>
#include <sys/vfs.h>
#include <xdp/libxdp.h>

#include <numeric>

#include "base/error.h"
#include "guard.skel.h"

namespace edgelimit {
namespace {

struct MapLayout {
  const char* name;
  bpf_map_type type;
  std::size_t value_size;
  std::size_t key_size = sizeof(std::uint32_t);

  bool describes(const bpf_map_info& map) const {
    return map.type == type && map.key_size == key_size && map.value_size == value_size &&
           (type != BPF_MAP_TYPE_ARRAY || (map.map_flags & BPF_F_MMAPABLE) != 0);
  }
};

constexpr std::array layouts{
    MapLayout{"el_settings", BPF_MAP_TYPE_ARRAY, sizeof(el_settings)},
    MapLayout{"el_ports", BPF_MAP_TYPE_ARRAY, sizeof(el_ports)},
    MapLayout{"el_sources", BPF_MAP_TYPE_ARRAY, sizeof(el_source_set)},
    MapLayout{"el_syns", BPF_MAP_TYPE_ARRAY, sizeof(el_ceiling_set)},
    MapLayout{"el_datagrams", BPF_MAP_TYPE_ARRAY, sizeof(el_ceiling_set)},
    MapLayout{"el_lists", BPF_MAP_TYPE_LPM_TRIE, sizeof(el_list_entry), sizeof(el_list_key)},
    MapLayout{"el_totals", BPF_MAP_TYPE_PERCPU_ARRAY, sizeof(el_total)}};

template <class Info>
Info info_of(const Fd& fd, Info info = {}) {
  std::uint32_t size = sizeof(info);
  bpf_obj_get_info_by_fd(fd.get(), &info, &size);
  return info;
}

GuardObject open_embedded(std::string_view program) {
  silence_bpf_libraries();
  GuardObject object(guard_bpf__open());
  if (!object) throw Error("cannot open the BPF object: {}", errno_text());
  bpf_program* each = nullptr;
  bpf_object__for_each_program(each, object->obj) {
    bpf_program__set_autoload(each, bpf_program__name(each) == program);
  }
  return object;
}

void mount_bpffs() {
  constexpr const char* root = "/sys/fs/bpf";
  struct statfs status{};
  if (::statfs(root, &status) == 0 && status.f_type == BPF_FS_MAGIC) return;
  if (::mount("bpf", root, "bpf", MS_NOSUID | MS_NODEV | MS_NOEXEC, "mode=0700") != 0) {
    throw Error("cannot mount the BPF file system: {}; run: mount -t bpf bpf {}", errno_text(),
                root);
  }
}

el_list_key key_of(const Network& network) {
  el_list_key key{.prefix_length = network.length, .octets = {}};
  std::ranges::copy(network.address.octets, key.octets);
  return key;
}

}  // namespace

void silence_bpf_libraries() {
  libxdp_set_print([](libxdp_print_level, const char* format, va_list arguments) {
    return spdlog::should_log(spdlog::level::debug) ? std::vfprintf(stderr, format, arguments) : 0;
  });
  libbpf_set_print([](libbpf_print_level level, const char* format, va_list arguments) {
    const bool shown = level == LIBBPF_WARN && spdlog::should_log(spdlog::level::debug);
    return shown ? std::vfprintf(stderr, format, arguments) : 0;
  });
}

void destroy_guard(guard_bpf* object) {
  guard_bpf__destroy(object);
}

std::string bpf_failure(int code) {
  const bool privilege = std::abs(code) == EPERM;
  return errno_text(code) +
         (privilege ? "; run as root, or name no interface to go without the kernel steps" : "");
}

KernelMaps::KernelMaps(Fds fds) : fds_(std::move(fds)) {
  for (std::size_t map = 0; map < mappings_.size(); ++map) {
    const auto info = info_of<bpf_map_info>(fds_.at(map));
    mappings_.at(map) =
        Mapping::shared(fds_.at(map).get(), std::size_t{info.max_entries} * info.value_size);
  }
}

KernelMaps KernelMaps::create(const el_geometry& geometry) {
  // Ceiling windows last a second, so far fewer are open at once than there are sources.
  const auto sets = static_cast<std::uint32_t>(set_count(geometry));
  const std::uint32_t ceiling_sets = std::bit_floor(std::max(sets / 8, 256U));
  const GuardObject object = open_embedded("");
  bpf_map__set_max_entries(object->maps.el_sources, sets);
  bpf_map__set_max_entries(object->maps.el_syns, ceiling_sets);
  bpf_map__set_max_entries(object->maps.el_datagrams, ceiling_sets);
  if (const int code = guard_bpf__load(object.get()))
    throw Error("cannot create the BPF maps: {}", bpf_failure(code));
  Fds fds;
  for (std::size_t map = 0; map < fds.size(); ++map) {
    fds.at(map) = Fd(::fcntl(bpf_object__find_map_fd_by_name(object->obj, layouts.at(map).name),
                             F_DUPFD_CLOEXEC, 0));
  }
  KernelMaps maps(std::move(fds));
  maps.settings().geometry = geometry;
  maps.settings().ceiling_mask = ceiling_sets - 1;
  maps.settings().layout_version = EL_LAYOUT_VERSION;
  return maps;
}

std::optional<KernelMaps> KernelMaps::adopt(Fds fds) {
  if (std::ranges::none_of(fds, [](const Fd& fd) { return static_cast<bool>(fd); }))
    return std::nullopt;
  for (std::size_t map = 0; map < fds.size(); ++map) {
    if (!layouts.at(map).describes(info_of<bpf_map_info>(fds.at(map)))) {
      throw Error("{} is missing or has another layout", layouts.at(map).name);
    }
  }
  KernelMaps maps(std::move(fds));
  const el_settings& settings = maps.settings();
  if (settings.layout_version != EL_LAYOUT_VERSION) {
    throw Error("they have layout {}, and this program reads {}", settings.layout_version,
                +EL_LAYOUT_VERSION);
  }
  if (set_count(settings.geometry) != maps.sources().size() ||
      settings.ceiling_mask + 1 != maps.syns().size() ||
      maps.syns().size() != maps.datagrams().size()) {
    throw Error("their sizes do not agree");
  }
  return maps;
}

std::optional<KernelMaps> KernelMaps::from_pins(const std::filesystem::path& folder) {
  Fds fds;
  for (std::size_t map = 0; map < fds.size(); ++map) {
    if (const int fd = bpf_obj_get((folder / layouts.at(map).name).c_str()); fd >= 0)
      fds.at(map) = Fd(fd);
  }
  return adopt(std::move(fds));
}

std::vector<std::uint32_t> map_ids_of(std::uint32_t program_id) {
  std::vector<std::uint32_t> ids(64);
  bpf_prog_info wanted{};
  wanted.nr_map_ids = static_cast<std::uint32_t>(ids.size());
  wanted.map_ids = reinterpret_cast<std::uintptr_t>(ids.data());
  info_of(Fd(bpf_prog_get_fd_by_id(program_id)), wanted);
  std::erase(ids, 0);
  return ids;
}

std::optional<KernelMaps> KernelMaps::from_program(std::uint32_t program_id) {
  Fds fds;
  for (const std::uint32_t id : map_ids_of(program_id)) {
    Fd fd(bpf_map_get_fd_by_id(id));
    const auto info = info_of<bpf_map_info>(fd);
    for (std::size_t map = 0; map < fds.size(); ++map) {
      if (std::string_view(info.name) == layouts.at(map).name) std::swap(fds.at(map), fd);
    }
  }
  return adopt(std::move(fds));
}

KernelMaps KernelMaps::clone() const {
  Fds fds;
  std::ranges::transform(fds_, fds.begin(),
                         [](const Fd& fd) { return Fd(::fcntl(fd.get(), F_DUPFD_CLOEXEC, 0)); });
  return KernelMaps(std::move(fds));
}

void KernelMaps::pin(const std::filesystem::path& folder) const {
  mount_bpffs();
  unpin(folder);
  std::error_code ignored;
  std::filesystem::create_directories(folder, ignored);
  for (std::size_t map = 0; map < fds_.size(); ++map) {
    if (const int code = bpf_obj_pin(fds_.at(map).get(), (folder / layouts.at(map).name).c_str())) {
      throw Error("cannot pin the BPF maps in {}: {}", folder.string(), bpf_failure(code));
    }
  }
}

void KernelMaps::unpin(const std::filesystem::path& folder) {
  std::error_code ignored;
  std::filesystem::remove_all(folder, ignored);
}

GuardObject KernelMaps::open_object(std::string_view program) const {
  GuardObject object = open_embedded(program);
  for (std::size_t map = 0; map < fds_.size(); ++map) {
    if (const int code = bpf_map__reuse_fd(
            bpf_object__find_map_by_name(object->obj, layouts.at(map).name), fds_.at(map).get())) {
      throw Error("cannot use the map {}: {}", layouts.at(map).name, bpf_failure(code));
    }
  }
  return object;
}

std::map<Network, el_list_entry> KernelMaps::read_lists() const {
  std::map<Network, el_list_entry> entries;
  const int fd = fds_[lists_map].get();
  el_list_key key{};
  for (const el_list_key* before = nullptr; bpf_map_get_next_key(fd, before, &key) == 0;
       before = &key) {
    el_list_entry entry{};
    if (bpf_map_lookup_elem(fd, &key, &entry) != 0) continue;
    entries[{Address::from_ipv6_literal(key.octets), key.prefix_length}] = entry;
  }
  return entries;
}

void KernelMaps::write_list(const Network& network, el_listing listing, Tick until) const {
  const el_list_key key = key_of(network);
  const el_list_entry entry{until, network.length, listing};
  if (const int code = bpf_map_update_elem(fds_[lists_map].get(), &key, &entry, BPF_ANY)) {
    throw Error("cannot put {} in the kernel's list: {}", network.text(), errno_text(code));
  }
}

void KernelMaps::erase_list(const Network& network) const {
  const el_list_key key = key_of(network);
  bpf_map_delete_elem(fds_[lists_map].get(), &key);
}

PacketTotals KernelMaps::totals() const {
  PacketTotals totals{};
  std::vector<std::uint64_t> per_cpu(
      static_cast<std::size_t>(std::max(libbpf_num_possible_cpus(), 0)));
  for (std::uint32_t reason = 0; reason < totals.size() && !per_cpu.empty(); ++reason) {
    if (bpf_map_lookup_elem(fds_[totals_map].get(), &reason, per_cpu.data()) == 0) {
      totals.at(reason) = std::reduce(per_cpu.begin(), per_cpu.end());
    }
  }
  return totals;
}

void KernelMaps::forget(Source source) const {
  const std::size_t index =
      el_ceiling_index(&settings(), el_hash(source.key, settings().geometry.secret));
  for (el_ceiling_set* set : {&syns()[index], &datagrams()[index]}) {
    for (el_ceiling& slot : set->ways) {
      if (slot.key.bits == source.key) std::atomic_ref(slot.window.bits).store(0);
    }
  }
}

std::uint32_t KernelMaps::id() const {
  return info_of<bpf_map_info>(fds_[settings_map]).id;
}

}  // namespace edgelimit
