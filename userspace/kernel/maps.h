#pragma once

#include <array>
#include <filesystem>
#include <map>
#include <optional>

#include "base/fd.h"
#include "base/mapping.h"
#include "limiter/source_table.h"

struct guard_bpf;

namespace edgelimit {

void destroy_guard(guard_bpf* object);
using GuardObject = Owned<guard_bpf, destroy_guard>;

using PacketTotals = std::array<std::uint64_t, EL_REASONS>;
constexpr std::array<std::string_view, EL_REASONS> reason_names{
    "passed", "denied", "blocked", "connection_ceiling", "packet_ceiling", "too_many_vlan_tags",
    "dry_run"};

constexpr bool is_drop(std::size_t reason) {
  return reason != EL_PASSED && reason != EL_PASSED_DRY_RUN;
}

// One set of the kernel program's maps, with the arrays mapped into this process.
class KernelMaps {
 public:
  static KernelMaps create(const el_geometry& geometry);
  // Nothing if there are none. Throws if there are some, of another layout.
  static std::optional<KernelMaps> from_pins(const std::filesystem::path& folder);
  static std::optional<KernelMaps> from_program(std::uint32_t program_id);

  // The same maps, for another thread to keep.
  KernelMaps clone() const;

  // Replaces whatever is pinned there.
  void pin(const std::filesystem::path& folder) const;
  static void unpin(const std::filesystem::path& folder);

  // The embedded object, not yet loaded, set to use these maps and to load only `program`.
  GuardObject open_object(std::string_view program) const;

  el_settings& settings() const { return view_as<el_settings>(mappings_[settings_map].bytes())[0]; }
  el_ports& ports() const { return view_as<el_ports>(mappings_[ports_map].bytes())[0]; }
  std::span<el_source_set> sources() const {
    return view_as<el_source_set>(mappings_[sources_map].bytes());
  }
  std::span<el_ceiling_set> syns() const {
    return view_as<el_ceiling_set>(mappings_[syns_map].bytes());
  }
  std::span<el_ceiling_set> datagrams() const {
    return view_as<el_ceiling_set>(mappings_[datagrams_map].bytes());
  }
  SourceTable::Memory source_memory() const { return {sources(), &settings()}; }

  std::map<Network, el_list_entry> read_lists() const;
  void write_list(const Network& network, el_listing listing, Tick until) const;
  void erase_list(const Network& network) const;

  PacketTotals totals() const;
  // Empties the source's ceiling windows.
  void forget(Source source) const;
  // The kernel's id of the settings map, which identifies this set of maps.
  std::uint32_t id() const;

 private:
  enum Map : std::uint8_t {
    settings_map,
    ports_map,
    sources_map,
    syns_map,
    datagrams_map,
    lists_map,
    totals_map,
    map_count
  };
  using Fds = std::array<Fd, map_count>;

  explicit KernelMaps(Fds fds);
  static std::optional<KernelMaps> adopt(Fds fds);

  Fds fds_;
  std::array<Mapping, lists_map> mappings_;
};

std::vector<std::uint32_t> map_ids_of(std::uint32_t program_id);

// Silences libbpf and libxdp, which log every failed probe. With SPDLOG_LEVEL=debug their messages,
// the verifier's log among them, are shown.
void silence_bpf_libraries();

// The cause of a failed BPF call, with the cure if it is a lack of privilege.
std::string bpf_failure(int code);

}  // namespace edgelimit
