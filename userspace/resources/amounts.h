// What clients can make the daemon hold, and who they are as far as that is concerned.
#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <string_view>

namespace edgelimit {

// What the process has only so much of. Ports are those of its connections to upstreams, and socket
// memory is what the kernel lets the queues of all TCP sockets take.
enum class Resource : std::uint8_t { memory, descriptors, ports, socket_memory };
constexpr std::array all_resources{Resource::memory, Resource::descriptors, Resource::ports,
                                   Resource::socket_memory};
constexpr std::array<std::string_view, 4> resource_names{"memory", "descriptors", "ports",
                                                         "socket_memory"};

template <class T>
struct PerResource : std::array<T, all_resources.size()> {
  T& operator[](Resource resource) { return this->at(static_cast<std::size_t>(resource)); }
  const T& operator[](Resource resource) const {
    return this->at(static_cast<std::size_t>(resource));
  }
};

constexpr std::int64_t unbounded = std::numeric_limits<std::int64_t>::max() / 4;

struct Amounts {
  std::int32_t connections = 0;  // an HTTP/2 stream and a request through a proxy count as one too
  std::int32_t handshakes = 0;
  std::int32_t descriptors = 0;
  std::int32_t ports = 0;
  std::int64_t buffered = 0;       // bytes of heads and bodies
  std::int64_t large_heads = 0;    // what request heads have beyond the size of any ordinary one
  std::int64_t socket_memory = 0;  // the kernel's queues
  std::int64_t memory = 0;         // those queues, what is buffered, and the objects around it
  // The parts of those that are newcomers': connections and requests that have not yet had their
  // chance to show a credential.
  std::int64_t newcomers_memory = 0;
  std::int64_t newcomers_descriptors = 0;

  std::int64_t operator[](Resource resource) const {
    if (resource == Resource::memory) return memory;
    if (resource == Resource::socket_memory) return socket_memory;
    return resource == Resource::descriptors ? descriptors : ports;
  }

  std::int64_t of_newcomers(Resource resource) const {
    if (resource == Resource::memory) return newcomers_memory;
    return resource == Resource::descriptors ? newcomers_descriptors : 0;
  }

  void mark_as_newcomer() {
    newcomers_memory = memory;
    newcomers_descriptors = descriptors;
  }

  // Counts `after` in place of `before`.
  void replace(const Amounts& before, const Amounts& after) {
    connections += after.connections - before.connections;
    handshakes += after.handshakes - before.handshakes;
    descriptors += after.descriptors - before.descriptors;
    ports += after.ports - before.ports;
    buffered += after.buffered - before.buffered;
    large_heads += after.large_heads - before.large_heads;
    socket_memory += after.socket_memory - before.socket_memory;
    memory += after.memory - before.memory;
    newcomers_memory += after.newcomers_memory - before.newcomers_memory;
    newcomers_descriptors += after.newcomers_descriptors - before.newcomers_descriptors;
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
  std::int64_t max_large_heads = unbounded;
  bool known = false;  // a customer has lately used this source, so its newcomers may be too

  // False for trusted sources and exempt keys, and for everyone while limits are not enforced.
  bool has_bounds() const { return max_buffered != unbounded; }
};
constexpr std::array<std::string_view, 3> holder_kind_names{"anonymous", "principal", "trusted"};

}  // namespace edgelimit
