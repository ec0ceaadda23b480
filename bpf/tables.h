// The kernel's side of the tables: look up a source, count against a ceiling, consult the lists.
#ifndef EDGELIMIT_BPF_TABLES_H
#define EDGELIMIT_BPF_TABLES_H

#include "embedded_ipv4.h"
#include "maps.h"

enum { EL_ADDRESS_BITS = 128 };

EL_INLINE const struct el_source* el_find_source(const struct el_geometry* geometry, __u64 key,
                                                 __u64 hash) {
  const __u32 shard = (hash & geometry->shard_mask) * geometry->sets_per_shard;
#pragma unroll
  for (__u32 choice = 0; choice < 2; ++choice) {
    const __u32 index = shard + el_set_in_shard(geometry, hash, choice);
    const struct el_source_set* set = bpf_map_lookup_elem(&el_sources, &index);
    if (!set) return NULL;
#pragma unroll
    for (int way = 0; way < EL_WAYS; ++way) {
      if (set->keys[way].bits == key) return &set->records[way];
    }
  }
  return NULL;
}

// The slot that counts `key`. A newcomer replaces the lightest of its set, so that sources that
// send one forged packet each only push out one another. Returns NULL once it has done so.
EL_INLINE struct el_ceiling* el_ceiling_slot(struct el_ceiling_set* set, __u64 key,
                                             union el_ceiling_window fresh) {
#pragma unroll
  for (int way = 0; way < EL_CEILING_WAYS; ++way) {
    if (set->ways[way].key.bits == key) return &set->ways[way];
  }
  // The weight's low bits hold the slot's index, so that the verifier has one path to follow.
  // EL_NOT_KNOWN makes a flooder the last to be forgotten.
  __u64 lightest = ~0ULL;
#pragma unroll
  for (__u64 way = 0; way < EL_CEILING_WAYS; ++way) {
    const union el_ceiling_window window = set->ways[way].window;
    const __u64 count = el_is_open(window, fresh.parts.opened) ? window.parts.count : 0;
    const __u64 weight = count * EL_CEILING_WAYS + way;
    if (weight < lightest) lightest = weight;
  }
  struct el_ceiling* slot = &set->ways[lightest % EL_CEILING_WAYS];
  slot->window.bits = fresh.bits;
  slot->key.bits = key;
  return NULL;
}

// Adds `packets` to an open window unless it is at `limit`. A flood past the limit only reads,
// so the CPUs that share it do not fight over the cache line.
EL_INLINE bool el_take(struct el_ceiling* slot, union el_ceiling_window fresh, __u32 limit) {
  union el_ceiling_window seen = {.bits = *(volatile __u64*)&slot->window.bits};
  if (!el_is_open(seen, fresh.parts.opened)) {
    if (__sync_val_compare_and_swap(&slot->window.bits, seen.bits, fresh.bits) == seen.bits) {
      return true;
    }
  } else if (el_count_of(seen.parts.count) >= limit) {
    return false;
  }
  return el_count_of(__sync_fetch_and_add(&slot->window.parts.count, fresh.parts.count)) < limit;
}

// The longest listed network that holds the address and has not expired. A global function is
// verified once, not once for each path through the parser, which older verifiers cannot afford.
__noinline enum el_listing el_find_listing(__be64 first_half, __be64 second_half, __s64 now_ns) {
  union el_address address = {.halves = {first_half, second_half}};
  el_untranslate(&address);
  struct el_list_key key = {.prefix_length = EL_ADDRESS_BITS};
  __builtin_memcpy(key.octets, &address, sizeof(key.octets));
#pragma unroll
  for (int tries = 0; tries <= EL_ADDRESS_BITS; ++tries) {
    const struct el_list_entry* entry = bpf_map_lookup_elem(&el_lists, &key);
    // An IPv6 network never holds an IPv4 address, not even ::/0.
    if (!entry || (el_is_ipv4(&address) && entry->prefix_length < 96)) break;
    if (entry->until_ns > now_ns) return entry->listing;
    if (entry->prefix_length == 0) break;
    key.prefix_length = entry->prefix_length - 1;
  }
  return EL_UNLISTED;
}

#endif
