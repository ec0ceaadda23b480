// The one verdict function behind every entry point.
#ifndef EDGELIMIT_BPF_VERDICT_H
#define EDGELIMIT_BPF_VERDICT_H

#include "parse.h"
#include "tables.h"

enum { EL_AF_INET = 2, EL_AF_INET6 = 10 };

// Whether this host would route the packet on to another. With forwarding off, no route is read.
EL_INLINE bool el_is_in_transit(void* context, const struct el_packet* packet) {
  struct bpf_fib_lookup route = {.family = packet->ipv6 ? EL_AF_INET6 : EL_AF_INET,
                                 .l4_protocol = IPPROTO_TCP,
                                 .sport = packet->source_port,
                                 .dport = packet->port,
                                 .ifindex = packet->xdp ? ((struct xdp_md*)context)->ingress_ifindex
                                                        : ((struct __sk_buff*)context)->ifindex};
  if (packet->ipv6) {
    __builtin_memcpy(route.ipv6_src, &packet->source, sizeof(route.ipv6_src));
    __builtin_memcpy(route.ipv6_dst, &packet->destination, sizeof(route.ipv6_dst));
  } else {
    route.ipv4_src = packet->source.words[3];
    route.ipv4_dst = packet->destination.words[3];
  }
  const long result = bpf_fib_lookup(context, &route, sizeof(route), 0);
  return result == BPF_FIB_LKUP_RET_SUCCESS || result == BPF_FIB_LKUP_RET_NO_NEIGH ||
         result == BPF_FIB_LKUP_RET_FRAG_NEEDED || result == BPF_FIB_LKUP_RET_UNSUPP_LWT;
}

// Finding no socket at all proves nothing: the connection may be behind DNAT or on another host.
EL_INLINE bool el_finds_listener(void* context, const struct el_packet* packet) {
  struct bpf_sock_tuple tuple = {};
  struct bpf_sock* socket = NULL;
  if (packet->ipv6) {
    __builtin_memcpy(tuple.ipv6.saddr, &packet->source, sizeof(tuple.ipv6.saddr));
    __builtin_memcpy(tuple.ipv6.daddr, &packet->destination, sizeof(tuple.ipv6.daddr));
    tuple.ipv6.sport = packet->source_port;
    tuple.ipv6.dport = packet->port;
    socket = bpf_skc_lookup_tcp(context, &tuple, sizeof(tuple.ipv6), BPF_F_CURRENT_NETNS, 0);
  } else {
    tuple.ipv4.saddr = packet->source.words[3];
    tuple.ipv4.daddr = packet->destination.words[3];
    tuple.ipv4.sport = packet->source_port;
    tuple.ipv4.dport = packet->port;
    socket = bpf_skc_lookup_tcp(context, &tuple, sizeof(tuple.ipv4), BPF_F_CURRENT_NETNS, 0);
  }
  if (!socket) return false;
  const bool listening = socket->state == BPF_TCP_LISTEN;
  bpf_sk_release(socket);
  return listening;
}

// True if the segment would reach a listener, having no connection of its own. A wildcard listener
// is found for any destination, another host's too.
EL_INLINE bool el_is_stray(void* context, const struct el_packet* packet) {
  return el_finds_listener(context, packet) && !el_is_in_transit(context, packet);
}

// What the table lookups for one packet share: its source's key, the key's hash, and the time.
struct el_lookup {
  __u64 key;
  __u64 hash;
  __s64 now_ns;
};

EL_INLINE bool el_source_is_blocked(const struct el_settings* settings,
                                    const struct el_lookup* lookup) {
  if (settings->blocks_until_ns <= lookup->now_ns) return false;
  const struct el_source* source = el_find_source(&settings->geometry, lookup->key, lookup->hash);
  return source && el_is_blocked(source, settings->block_after, lookup->now_ns);
}

EL_INLINE bool el_is_under_ceiling(void* table, const struct el_settings* settings,
                                   const struct el_lookup* lookup, __u32 limit, __u32 packets) {
  if (limit == 0) return true;
  const __u32 index = el_ceiling_index(settings, lookup->hash);
  struct el_ceiling_set* set = bpf_map_lookup_elem(table, &index);
  if (!set) return true;
  const union el_ceiling_window fresh = {
      .parts = {.count = packets, .opened = (__u64)lookup->now_ns >> EL_CEILING_SHIFT}};
  struct el_ceiling* slot = el_ceiling_slot(set, lookup->key, fresh);
  if (!slot || el_take(slot, fresh, limit)) return true;
  const union el_ceiling_window spent = {.bits = *(volatile __u64*)&slot->window.bits};
  if (__builtin_expect(spent.parts.count & EL_NOT_KNOWN, true)) return false;
  const struct el_source* source = el_find_source(&settings->geometry, lookup->key, lookup->hash);
  if (source && el_is_known(source, lookup->now_ns))
    return el_take(slot, fresh, limit * EL_KNOWN_FACTOR);
  const union el_ceiling_window marked = {
      .parts = {.count = spent.parts.count | EL_NOT_KNOWN, .opened = spent.parts.opened}};
  __sync_val_compare_and_swap(&slot->window.bits, spent.bits, marked.bits);
  return false;
}

// Global, so that the verifier follows its branches once and not for each path through the parser.
__noinline __u64 el_ipv6_sender_key(__be64 first_half, __be64 second_half, __be64 ipv6_mask,
                                    __be32 ipv4_mask) {
  const union el_address address = {.halves = {first_half, second_half}};
  const struct el_prefixes prefixes = {.ipv6_mask = ipv6_mask, .ipv4_mask = ipv4_mask};
  return el_sender_key(address, &prefixes);
}

EL_INLINE enum el_reason el_judge(void* context, const struct el_settings* settings,
                                  const struct el_packet* packet, enum el_shape shape,
                                  __u8 port_flags, __u32 packets) {
  struct el_lookup lookup;
  lookup.now_ns = (__s64)bpf_jiffies64() * settings->tick_ns + settings->clock_offset_ns;
  const bool suspect = shape != EL_SEGMENT ||
                       ((port_flags & EL_PORT_SHIM) && settings->blocks_until_ns > lookup.now_ns);
  if (__builtin_expect(settings->has_denied || (suspect && settings->has_allowed), false)) {
    const enum el_listing listing =
        el_find_listing(packet->source.halves[0], packet->source.halves[1], lookup.now_ns);
    if (listing == EL_DENIED) return EL_DROPPED_DENIED;
    if (listing == EL_ALLOWED) return EL_PASSED;
  }
  if (!suspect || !settings->enabled) return EL_PASSED;

  lookup.key = packet->ipv6
                   ? el_ipv6_sender_key(packet->source.halves[0], packet->source.halves[1],
                                        settings->prefixes.ipv6_mask, settings->prefixes.ipv4_mask)
                   : el_source_key(&packet->source, &settings->prefixes);
  lookup.hash = el_hash(lookup.key, settings->geometry.secret);
  if (shape == EL_DATAGRAM) {
    return el_is_under_ceiling(&el_datagrams, settings, &lookup, settings->packets_per_second,
                               packets)
               ? EL_PASSED
               : EL_DROPPED_PACKET_CEILING;
  }
  if (el_source_is_blocked(settings, &lookup)) {
    return shape != EL_SEGMENT || el_is_stray(context, packet) ? EL_DROPPED_BLOCKED : EL_PASSED;
  }
  if (shape == EL_SEGMENT) return EL_PASSED;
  return el_is_under_ceiling(&el_syns, settings, &lookup, settings->connections_per_second, 1)
             ? EL_PASSED
             : EL_DROPPED_CONNECTION_CEILING;
}

// Older verifiers lose a value's range in a byte swap. The barrier keeps the mask that restores it.
EL_INLINE __u8 el_port_flags(const struct el_ports* ports, __be16 port) {
  __u64 index = bpf_ntohs(port);
  barrier_var(index);
  return ports->flags[index & 0xffff];
}

// `packets` is above one where the stack has merged several into one.
EL_INLINE bool el_should_drop(void* context, const struct el_packet* packet, enum el_shape shape,
                              __u32 packets) {
  if (shape == EL_OTHER || shape == EL_TRUNCATED) return false;
  const __u32 zero = 0;
  const struct el_settings* settings = bpf_map_lookup_elem(&el_settings, &zero);
  const struct el_ports* ports = bpf_map_lookup_elem(&el_ports, &zero);
  if (!settings || !ports) return false;

  enum el_reason reason = settings->enabled ? EL_DROPPED_TOO_MANY_TAGS : EL_PASSED;
  if (shape != EL_TOO_MANY_TAGS) {
    // A packet that hides its port is treated as a SYN to a guarded one.
    const __u8 flags = shape == EL_OPAQUE ? EL_PORT_TCP : el_port_flags(ports, packet->port);
    if (!(flags & (shape == EL_DATAGRAM ? EL_PORT_UDP : EL_PORT_TCP))) return false;
    reason = el_judge(context, settings, packet, shape, flags, packets);
  }
  const bool drop = reason != EL_PASSED && !settings->dry_run;
  if (reason != EL_PASSED && !drop) reason = EL_PASSED_DRY_RUN;
  struct el_total* total = bpf_map_lookup_elem(&el_totals, &reason);
  if (total) total->packets += packets;
  return drop;
}

#endif
