// What clients can make the daemon hold, and who they are as far as that is concerned.
#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <string_view>

namespace edgelimit {

// What the process has only so much of. Ports are those of its connections to upstreams.
enum class Resource : std::uint8_t { memory, descriptors, ports };
constexpr std::array all_resources{Resource::memory, Resource::descriptors, Resource::ports};
constexpr std::array<std::string_view, 3> resource_names{"memory", "descriptors", "ports"};

template <class T>
struct PerResource : std::array<T, all_resources.size()> {
  T& operator[](Resource resource) { return this->at(static_cast<std::size_t>(resource)); }
  const T& operator[](Resource resource) const {
    return this->at(static_cast<std::size_t>(resource));
  }
};

constexpr std::int64_t unbounded = std::numeric_limits<std::int64_t>::max() / 4;

struct Amounts {
  std::int64_t connections = 0;  // an HTTP/2 stream and a request through a proxy count as one too
  std::int64_t handshakes = 0;
  std::int64_t buffered = 0;  // bytes of heads and bodies
  std::int64_t memory = 0;    // those, the objects around them, and the kernel's socket queues
  std::int64_t descriptors = 0;
  std::int64_t ports = 0;

  std::int64_t operator[](Resource resource) const {
    if (resource == Resource::memory) return memory;
    return resource == Resource::descriptors ? descriptors : ports;
  }

  // Counts `after` in place of `before`.
  void replace(const Amounts& before, const Amounts& after) {
    connections += after.connections - before.connections;
    handshakes += after.handshakes - before.handshakes;
    buffered += after.buffered - before.buffered;
    memory += after.memory - before.memory;
    descriptors += after.descriptors - before.descriptors;
    ports += after.ports - before.ports;
  }

  bool operator==(const Amounts&) const = default;
};

// The client for whom something is held, and the most that it may hold even in times of plenty.
struct Holder {
  enum class Kind : std::uint8_t {
    anonymous,  // a source; these give way first
    principal,
    trusted  // a source that is a trusted proxy, a hook's caller, or on the allow list
  };

  Kind kind = Kind::anonymous;
  std::uint64_t key = 0;  // of the source, or the hash of the principal's id
  std::int64_t max_connections = unbounded;
  std::int64_t max_buffered = unbounded;
};
constexpr std::array<std::string_view, 3> holder_kind_names{"anonymous", "principal", "trusted"};

}  // namespace edgelimit
