#include "resources/system_limits.h"

#include <sys/resource.h>
#include <unistd.h>

#include <fstream>

#include "base/text.h"

namespace edgelimit {
namespace {

namespace fs = std::filesystem;

// A file that says "max" gives no limit either.
std::int64_t number_in(const fs::path& file) {
  std::int64_t number = 0;
  return std::ifstream(file) >> number ? std::min(number, unbounded) : unbounded;
}

std::int64_t soft_limit(int resource) {
  rlimit limit{};
  ::getrlimit(resource, &limit);
  return static_cast<std::int64_t>(std::min<rlim_t>(limit.rlim_cur, unbounded));
}

// In a container the folders that /proc/self/cgroup names may be missing, and the root of the mount
// has the limit. Walking up finds it all the same.
std::int64_t cgroup_memory_in(const fs::path& root) {
  std::int64_t tightest = unbounded;
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    std::string_view group = line;
    take_until(group, ':');
    const std::string_view controllers = take_until(group, ':');
    const bool unified = controllers.empty();
    if (!unified && !list_has(controllers, "memory")) continue;
    const fs::path mount = root / (unified ? "sys/fs/cgroup" : "sys/fs/cgroup/memory");
    for (fs::path at = fs::path(group).relative_path();; at = at.parent_path()) {
      for (const char* name : {"memory.max", "memory.high", "memory.limit_in_bytes"})
        tightest = std::min(tightest, number_in(mount / at / name));
      if (at.empty()) break;
    }
  }
  return tightest;
}

// In bytes: all that is mapped; resident; resident and of files; code; unused; data and stacks.
std::array<std::int64_t, 6> memory_figures() {
  std::array<std::int64_t, 6> figures{};
  std::ifstream statm("/proc/self/statm");
  for (std::int64_t& figure : figures) {
    statm >> figure;
    figure *= ::sysconf(_SC_PAGESIZE);
  }
  return figures;
}

}  // namespace

SystemLimits SystemLimits::read(const fs::path& root) {
  SystemLimits limits{.machine_memory = ::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE),
                      .cgroup_memory = cgroup_memory_in(root),
                      .address_space = soft_limit(RLIMIT_AS),
                      .data_size = soft_limit(RLIMIT_DATA),
                      .descriptors = soft_limit(RLIMIT_NOFILE)};
  std::int64_t first = 0;
  std::int64_t last = 0;
  if (std::ifstream(root / "proc/sys/net/ipv4/ip_local_port_range") >> first >> last)
    limits.ephemeral_ports = last - first + 1;
  // A network namespace does not show the host's limit, which by default is 3/32 of the memory.
  limits.socket_memory = limits.machine_memory * 3 / 32;
  if (std::ifstream(root / "proc/sys/net/ipv4/tcp_mem") >> first >> first >> last)
    limits.socket_memory = last * ::sysconf(_SC_PAGESIZE);
  return limits;
}

ProcessUsage ProcessUsage::read() {
  const std::array bytes = memory_figures();
  std::error_code unreadable;
  return {.resident = bytes[1],
          .address_space = bytes[0],
          .data_size = bytes[5],
          .descriptors = std::distance(fs::directory_iterator("/proc/self/fd", unreadable), {})};
}

std::int64_t resident_memory() {
  const std::array bytes = memory_figures();
  return bytes[1] - bytes[2];
}

std::int64_t reserved_descriptors(std::int64_t limit) {
  return std::clamp<std::int64_t>(limit / 8, 64, 4096);
}

std::int64_t reserved_descriptors() {
  return reserved_descriptors(soft_limit(RLIMIT_NOFILE));
}

// Clients get half of the memory that is ours alone, since tables, caches and the allocator's waste
// need the rest, and a quarter of the machine's, which the API may share.
PerResource<std::int64_t> capacity_for_clients(const SystemLimits& limits,
                                               const ProcessUsage& at_rest, std::size_t upstreams) {
  constexpr std::int64_t least_memory = 16 << 20;
  const std::int64_t ours = std::min({limits.cgroup_memory - at_rest.resident,
                                      limits.address_space - at_rest.address_space,
                                      limits.data_size - at_rest.data_size});
  // A port can be in use towards each upstream at once. Others on the host need some too.
  const std::int64_t ports = std::min<std::int64_t>(limits.ephemeral_ports, 1 << 16) * 7 / 8;
  return {std::max(std::min(ours / 2, limits.machine_memory / 4), least_memory),
          limits.descriptors - reserved_descriptors(limits.descriptors) - at_rest.descriptors,
          ports * std::max<std::int64_t>(static_cast<std::int64_t>(upstreams), 1),
          limits.socket_memory};
}

}  // namespace edgelimit
