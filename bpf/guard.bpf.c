// The entry points. The "_ip" ones are for devices whose packets have no Ethernet header.
// Every loop in this folder is unrolled: Linux 6.1 refuses some layouts of even a bounded one.
#include <linux/bpf.h>
#include <linux/pkt_cls.h>

#include "verdict.h"

#define EL_CURSOR(context) \
  ((struct el_cursor){(const __u8*)(long)(context)->data, (const __u8*)(long)(context)->data_end})

EL_INLINE int el_xdp_action(struct xdp_md* context, const struct el_packet* packet,
                            enum el_shape shape) {
  return el_should_drop(context, packet, shape, 1) ? XDP_DROP : XDP_PASS;
}

EL_INLINE int el_xdp(struct xdp_md* context, bool ethernet) {
  struct el_packet packet = {.xdp = true};
  if (ethernet && el_is_plain(EL_CURSOR(context))) {
    return el_xdp_action(context, &packet, el_parse_plain(EL_CURSOR(context), &packet));
  }
  return el_xdp_action(context, &packet, el_parse(EL_CURSOR(context), ethernet, &packet));
}

EL_INLINE int el_tc_action(struct __sk_buff* skb, const struct el_packet* packet,
                           enum el_shape shape) {
  const __u32 packets = skb->gso_segs > 1 ? skb->gso_segs : 1;
  // TC_ACT_UNSPEC lets other tools' filters run.
  return el_should_drop(skb, packet, shape, packets) ? TC_ACT_SHOT : TC_ACT_UNSPEC;
}

// For headers that may lie beyond the linear part of the buffer. It is global so that the verifier
// does not multiply the paths of this parse by those of the first.
__noinline int el_tc_pulled(struct __sk_buff* skb, int ethernet) {
  if (bpf_skb_pull_data(skb, skb->len) != 0) return TC_ACT_UNSPEC;
  struct el_packet packet = {};
  const enum el_shape shape = el_parse(EL_CURSOR(skb), ethernet, &packet);
  return el_tc_action(skb, &packet, shape);
}

EL_INLINE int el_tc(struct __sk_buff* skb, bool ethernet) {
  struct el_packet packet = {};
  const enum el_shape shape = el_parse(EL_CURSOR(skb), ethernet, &packet);
  return shape == EL_TRUNCATED ? el_tc_pulled(skb, ethernet) : el_tc_action(skb, &packet, shape);
}

SEC("xdp")
int edgelimit_xdp(struct xdp_md* context) {
  return el_xdp(context, true);
}

SEC("xdp")
int edgelimit_xdpip(struct xdp_md* context) {
  return el_xdp(context, false);
}

SEC("tc")
int edgelimit_tc(struct __sk_buff* skb) {
  return el_tc(skb, true);
}

SEC("tc")
int edgelimit_tcip(struct __sk_buff* skb) {
  return el_tc(skb, false);
}

// Never attached: the daemon runs it to learn the jiffies counter, which it writes to the packet.
SEC("xdp")
int el_read_jiffies(struct xdp_md* context) {
  const struct el_cursor cursor = EL_CURSOR(context);
  if (!el_has(&cursor, sizeof(__u64))) return XDP_ABORTED;
  *(__u64*)cursor.at = bpf_jiffies64();
  return XDP_PASS;
}

char el_license[] SEC("license") = "Dual MIT/GPL";
