// IPv6 addresses that hold an IPv4 address, read alike by the kernel program and by userspace.
#ifndef EDGELIMIT_BPF_EMBEDDED_IPV4_H
#define EDGELIMIT_BPF_EMBEDDED_IPV4_H

#include "layout.h"

enum { EL_TUNNEL_PREFIX_LENGTH = 48 };

// Not 0/8, private, shared, loopback, link-local, multicast or reserved.
EL_INLINE bool el_is_public_ipv4(__u8 first, __u8 second) {
  return first != 0 && first != 10 && first != 127 && first < 224 &&
         !(first == 100 && (second & 0xc0) == 64) && !(first == 169 && second == 254) &&
         !(first == 172 && (second & 0xf0) == 16) && !(first == 192 && second == 168);
}

// Turns the address that a translator gives an IPv4 client into the client's own. That is one in
// 64:ff9b::/96 (RFC 6052), or in 64:ff9b:1:N::/96 (RFC 8215), a shape that no shorter prefix
// yields. Only a public address is taken out: a private one belongs to the network behind the
// translator, and must not pass for a proxy or a loopback caller of this one.
EL_INLINE void el_untranslate(union el_address* address) {
  if (address->words[0] != __constant_cpu_to_be32(0x0064ff9b) || address->words[2] != 0) return;
  const bool local_use =
      (address->words[1] & __constant_cpu_to_be32(0xffff0000)) == __constant_cpu_to_be32(0x10000);
  if ((address->words[1] != 0 && !local_use) ||
      !el_is_public_ipv4(address->octets[12], address->octets[13]))
    return;
  address->halves[0] = 0;
  address->words[2] = __constant_cpu_to_be32(0xffff);
}

// One IPv4 address can send from 65,536 /64s through 6to4 (RFC 3056), and from billions through
// Teredo (RFC 4380). This turns all of them into its 6to4 prefix, 2002:V4::/48, so that they count
// as one source. It is not the IPv4 address itself, because anyone may run a relay, and could then
// earn that address a block. Returns whether the address was a tunnel's.
EL_INLINE bool el_merge_tunnels(union el_address* address) {
  if (address->words[0] == __constant_cpu_to_be32(0x20010000)) {
    const __be32 client = ~address->words[3];  // Teredo stores it inverted
    address->octets[1] = 0x02;
    __builtin_memcpy(&address->octets[2], &client, sizeof(client));
  } else if (address->octets[0] != 0x20 || address->octets[1] != 0x02) {
    return false;
  }
  address->octets[6] = address->octets[7] = 0;
  address->halves[1] = 0;
  return true;
}

// The key in the source table for an address as it is on the wire.
EL_INLINE __u64 el_sender_key(union el_address address, const struct el_prefixes* prefixes) {
  el_untranslate(&address);
  el_merge_tunnels(&address);
  return el_source_key(&address, prefixes);
}

#endif
