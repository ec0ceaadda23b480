// The kernel program, loaded but attached nowhere, with a clock that moves only when told to.
#pragma once

#include <bpf/bpf.h>
#include <linux/pkt_cls.h>

#include "base/error.h"
#include "guard.skel.h"
#include "kernel/guard.h"
#include "tests/kernel/packet.h"

namespace edgelimit::testing {

constexpr std::uint16_t shim_port = 8080;
constexpr std::uint16_t proxy_port = 443;
constexpr std::uint16_t udp_port = 4433;
constexpr std::uint16_t ssh_port = 22;

inline Config guarded_ports() {
  Config config;
  config.shim.listen = {{.address = {}, .port = shim_port}};
  config.kernel.ports = {proxy_port};
  config.kernel.udp_ports = {udp_port};
  return config;
}

inline KernelMaps small_maps() {
  return KernelMaps::create(geometry_for(4096, 0x5eed'0123'4567'89ab));
}

inline Packet syn(const Address& from, std::uint16_t port = shim_port) {
  return Packet().ip(from).tcp(port, tcp_syn);
}

inline Packet datagram(const Address& from, std::uint16_t port = udp_port) {
  return Packet().ip(from).udp(port);
}

// One of the program's entry points, and the packets that it takes.
struct Entry {
  const char* name;
  bool xdp;
  bool ethernet;

  Bytes bytes_of(const Packet& packet) const {
    return ethernet ? packet.frame() : packet.headerless();
  }
};

constexpr std::array entries{Entry{"edgelimit_xdp", true, true}, Entry{"edgelimit_tc", false, true},
                             Entry{"edgelimit_xdpip", true, false},
                             Entry{"edgelimit_tcip", false, false}};

// What became of a packet: one of `reason_names`, or one of these.
using Fate = std::string_view;
constexpr Fate untouched = "untouched";
// Test runs take no packet shorter than an Ethernet header, nor on some kernels an IP header.
constexpr Fate too_short_to_run = "too short to run";

class Rig {
 public:
  Rig() {
    for (const Entry& entry : entries) {
      GuardObject& object = objects_[entry.name] = maps().open_object(entry.name);
      if (const int code = guard_bpf__load(object.get()))
        throw Error("{} does not load: {}", entry.name, bpf_failure(code));
    }
    reset();
  }

  const KernelMaps& maps() const { return guard_.maps(); }
  SourceTable& sources() { return sources_; }
  Now now() const { return now_; }

  // Cheaper than a new rig, whose programs would go through the verifier again.
  void reset() {
    std::ranges::fill(maps().sources(), el_source_set{});
    std::ranges::fill(maps().syns(), el_ceiling_set{});
    std::ranges::fill(maps().datagrams(), el_ceiling_set{});
    maps().settings().blocks_until_ns = 0;
    now_ = {Instant{1h}, WallTime{20000 * 24h}};
    advance(0s);
    apply(guarded_ports());
  }

  void apply(const Config& config, const Adjustments& adjustments = {}) {
    guard_.apply(Policy(config, adjustments, now_.wall), now_);
    sources_.configure(config.limits.unauthenticated_per_minute, config.kernel.block_after,
                       now_.steady);
  }

  void advance(Nanos time) {
    now_ = {now_.steady + time, now_.wall + time};
    maps().settings().tick_ns = 0;
    maps().settings().clock_offset_ns = now_.steady.time_since_epoch().count();
  }

  void use_real_clock() { guard_.maintain(); }

  Source source_of(const Address& client) const {
    return Source::of(client, Prefixes(maps().settings().prefixes));
  }

  // Whether the program drops the packet; nothing if it is too short to run. `merged` is how many
  // packets the stack has made into this one.
  std::optional<bool> drops(const Entry& entry, const Bytes& bytes, unsigned merged = 0) const {
    Bytes after(bytes.size());
    __sk_buff context{};
    context.gso_segs = merged;
    bpf_test_run_opts run{};
    run.sz = sizeof(run);
    run.data_in = bytes.data();
    run.data_out = after.data();
    run.data_size_in = run.data_size_out = static_cast<std::uint32_t>(bytes.size());
    if (merged != 0) {
      run.ctx_in = &context;
      run.ctx_size_in = sizeof(context);
    }
    const bpf_program* program =
        bpf_object__find_program_by_name(objects_.at(entry.name)->obj, entry.name);
    const int code = bpf_prog_test_run_opts(bpf_program__fd(program), &run);
    if (code == -EINVAL && bytes.size() < ETH_HLEN + (entry.xdp ? 0 : 40)) return std::nullopt;
    if (code != 0) throw Error("cannot run {}: {}", entry.name, bpf_failure(code));
    if (after != bytes) throw Error("{} changed the packet", entry.name);
    const int verdict = static_cast<int>(run.retval);
    if (verdict == (entry.xdp ? XDP_DROP : TC_ACT_SHOT)) return true;
    if (verdict == (entry.xdp ? XDP_PASS : TC_ACT_UNSPEC)) return false;
    throw Error("{} returned {}", entry.name, verdict);
  }

  // Throws unless the verdict and the totals tell the same story.
  Fate fate_of(const Entry& entry, const Bytes& bytes) const {
    PacketTotals expected = maps().totals();
    const std::optional<bool> dropped = drops(entry, bytes);
    if (!dropped) return too_short_to_run;
    const PacketTotals after = maps().totals();
    if (after == expected && !*dropped) return untouched;
    const auto reason =
        static_cast<std::size_t>(std::ranges::mismatch(after, expected).in1 - after.begin());
    if (reason < expected.size()) ++expected.at(reason);
    if (reason == expected.size() || after != expected || is_drop(reason) != *dropped)
      throw Error("the verdict and the totals of {} disagree", entry.name);
    return reason_names.at(reason);
  }

 private:
  Guard guard_{small_maps()};
  SourceTable sources_{guard_.maps().source_memory()};
  std::map<std::string_view, GuardObject> objects_;
  Now now_;
};

}  // namespace edgelimit::testing
