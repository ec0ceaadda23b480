// What the process really has, as the kernel tells it.
#pragma once

#include <filesystem>

#include "resources/amounts.h"

namespace edgelimit {

struct SystemLimits {
  std::int64_t machine_memory = unbounded;
  std::int64_t cgroup_memory = unbounded;  // the tightest on the way up to the root
  std::int64_t address_space = unbounded;
  std::int64_t data_size = unbounded;
  std::int64_t descriptors = unbounded;
  std::int64_t ephemeral_ports = unbounded;
  std::int64_t socket_memory = unbounded;

  // `root` holds proc and sys. What cannot be read is taken to be no limit.
  static SystemLimits read(const std::filesystem::path& root = "/");
};

// How much of its SystemLimits the process uses now.
struct ProcessUsage {
  std::int64_t resident = 0;
  std::int64_t address_space = 0;
  std::int64_t data_size = 0;
  std::int64_t descriptors = 0;

  static ProcessUsage read();
};

// What is resident and belongs to no file.
std::int64_t resident_memory();

// Descriptors that the shim and the HTTP hook leave for control, metrics, the gRPC hooks,
// credential checks and files.
std::int64_t reserved_descriptors(std::int64_t limit);
// The descriptors reserved under this process's own limit.
std::int64_t reserved_descriptors();

// What clients may make us hold in all. `at_rest` is what the process needs with none.
PerResource<std::int64_t> capacity_for_clients(const SystemLimits& limits,
                                               const ProcessUsage& at_rest, std::size_t upstreams);

}  // namespace edgelimit
