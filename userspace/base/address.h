#pragma once

#include <algorithm>
#include <array>
#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace edgelimit {

// An IP address by value. IPv4 is held as ::ffff:a.b.c.d, so both spellings are one address.
struct Address {
  static constexpr unsigned bits = 128;
  static constexpr unsigned ipv4_offset = 96;

  std::array<std::uint8_t, 16> octets{};

  // A client's address. One that a translator made, such as 64:ff9b::198.51.100.7, becomes the IPv4
  // address in it; see bpf/embedded_ipv4.h.
  static std::optional<Address> parse(std::string_view text);
  static Address from_ipv4(const void* four_octets);
  static Address from_ipv6(const void* sixteen_octets);
  // An address to connect to or listen on, where a translator's prefix must stay.
  static std::optional<Address> parse_literal(std::string_view text);
  static Address from_ipv6_literal(const void* sixteen_octets);

  bool is_ipv4() const;
  bool is_loopback() const;
  // With all but the first `length` of its 128 bits cleared.
  Address masked(unsigned length) const;
  void append_to(std::string& out) const;
  std::string text() const;

  auto operator<=>(const Address&) const = default;
};

struct Network {
  Address address;
  unsigned length = Address::bits;  // out of 128, for IPv4 too

  // "192.0.2.1", "10.0.0.0/8", "2001:db8::/32". Host bits are cleared. Throws on anything else.
  static Network parse(std::string_view text);
  // The network that `address` is counted in, with the length as its own family counts it. For
  // 6to4 and Teredo it is at least the 6to4 /48 of the IPv4 address at the tunnel's end.
  static Network around(const Address& address, unsigned ipv4_length, unsigned ipv6_length);

  // Whether one of the two holds the other.
  bool overlaps(const Network& other) const {
    const unsigned shorter = std::min(length, other.length);
    return address.is_ipv4() == other.address.is_ipv4() &&
           address.masked(shorter) == other.address.masked(shorter);
  }
  std::string text() const;

  auto operator<=>(const Network&) const = default;
};

struct NetworkHash {
  std::size_t operator()(const Network& network) const noexcept;
};

// Where to listen or connect: an address and a port, or the path of a unix socket.
struct Endpoint {
  Address address;
  std::uint16_t port = 0;
  std::string path{};

  // "0.0.0.0:8080", "[::]:8080", "localhost:8080", "unix:hook.sock". Throws on anything else.
  static Endpoint parse(std::string_view text);

  bool is_unix() const { return !path.empty(); }
  std::string text() const;

  auto operator<=>(const Endpoint&) const = default;
};

}  // namespace edgelimit
