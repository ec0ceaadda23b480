// Times a decision with no I/O around it: the path's readings, the rules that match, and the
// charge.
#include <benchmark/benchmark.h>
#include <fmt/format.h>

#include <fstream>

#include "config/load.h"
#include "limiter/memory_limiter.h"
#include "policy/path_readings.h"
#include "policy/policy.h"
#include "tests/kernel/pinned_thread.h"

namespace edgelimit::bench {
namespace {

constexpr std::uint64_t secret = 0x243f6a8885a308d3;

// Rules that do not match differ from the request in path, host or tier, in turn.
Config config_with(std::int64_t matching, std::int64_t others) {
  ConfigSource source;
  source.text =
      "limits.authenticated_per_minute = 4000000000\nlimits.unauthenticated_per_minute = "
      "4000000000\n";
  for (std::int64_t i = 0; i < matching + others; ++i) {
    constexpr std::array misses{R"(path = "/api/r{}")", R"(host = "h{}.test")", R"(tier = "t{}")"};
    source.text += fmt::format(
        "[[rule]]\nmatch.{}\nfixed = {{ limit = 4000000000, window = \"1m\" }}\n",
        i < matching ? R"(path = "/api/users")" : fmt::format(fmt::runtime(misses.at(i % 3)), i));
  }
  return load_config(source);
}

class Decider {
 public:
  Decider(const Policy& policy, Limiter& limiter) : policy_(policy), limiter_(limiter) {}

  // Each call is a microsecond later than the last, so windows fill and roll as they do in use.
  bool admits(const Principal* principal, std::uint32_t number) {
    now_.steady += 1us;
    const Address address = Address::from_ipv4(&number);
    Facts facts{address, Source::of(address, policy_.prefixes()), principal};
    policy_.plan({paths_.of("/api/users/42"), "get", "api.test", principal}, facts, now_.wall,
                 plan_);
    return limiter_.decide(facts, plan_.demands, now_, Spend::permits, ticket_).outcome ==
               Outcome::passed &&
           !plan_.demands.empty();
  }

 private:
  const Policy& policy_;
  Limiter& limiter_;
  PathReadings paths_;
  Plan plan_;
  Ticket ticket_;
  Now now_ = Now::read();
};

std::uint32_t scattered(std::uint32_t turn, std::int64_t count) {
  return static_cast<std::uint32_t>(
      std::uint64_t{turn * 2654435761U} * static_cast<std::uint64_t>(count) >> 32);
}

// `clients` take turns at random, after each has been seen once.
void measure(benchmark::State& state, Decider decider, std::int64_t clients, bool keyed,
             std::uint32_t first = 1) {
  Principal principal{Name("client")};
  const auto ask = [&](std::uint32_t client) {
    principal.id.hash = first + client;
    return decider.admits(keyed ? &principal : nullptr, first + client);
  };
  for (std::uint32_t client = 0; client < clients; ++client) ask(client);
  std::uint32_t turn = 0;
  for ([[maybe_unused]] auto iteration : state) {
    if (!ask(scattered(++turn, clients))) state.SkipWithError("a request was refused");
  }
}

void decide(benchmark::State& state, bool keyed, std::int64_t clients, std::int64_t matching = 0,
            std::int64_t others = 0) {
  const Policy policy(config_with(matching, others), {}, {});
  const std::size_t room = 2 * static_cast<std::size_t>(clients);
  MemoryLimiter memory(std::max<std::size_t>(1 << 20, keyed ? 0 : room),
                       std::max<std::size_t>(1 << 18, keyed ? room : 0), secret);
  measure(state, {policy, memory.limiter()}, clients, keyed);
}
BENCHMARK_CAPTURE(decide, principal, true, 1);
BENCHMARK_CAPTURE(decide, source, false, 1);
BENCHMARK_CAPTURE(decide, principals_100k, true, 100'000);
BENCHMARK_CAPTURE(decide, principals_1M, true, 1'000'000);
BENCHMARK_CAPTURE(decide, sources_100k, false, 100'000);
BENCHMARK_CAPTURE(decide, sources_1M, false, 1'000'000);
BENCHMARK_CAPTURE(decide, matching_1, true, 1, 1);
BENCHMARK_CAPTURE(decide, matching_10, true, 1, 10);
BENCHMARK_CAPTURE(decide, others_100, true, 1, 0, 100);
BENCHMARK_CAPTURE(decide, others_1000, true, 1, 0, 1000);

// Threads that share nothing show how far the machine itself scales.
enum class Shared : std::uint8_t { nothing, tables, key };

void threads(benchmark::State& state, Shared shared) {
  static const Policy policy(config_with(0, 0), {}, {});
  static MemoryLimiter common(1 << 20, 1 << 18, secret);
  const testing::PinnedThread pinned(state.thread_index());
  MemoryLimiter own(1 << 20, 1 << 18, secret);
  const bool one_key = shared == Shared::key;
  const auto first = static_cast<std::uint32_t>(one_key ? 1 : 1000 * (state.thread_index() + 1));
  measure(state, {policy, (shared == Shared::nothing ? own : common).limiter()}, one_key ? 1 : 16,
          true, first);
}
BENCHMARK_CAPTURE(threads, own_tables, Shared::nothing)->Threads(2)->UseRealTime();
BENCHMARK_CAPTURE(threads, own_keys, Shared::tables)->ThreadRange(1, 2)->UseRealTime();
BENCHMARK_CAPTURE(threads, one_key, Shared::key)->ThreadRange(1, 2)->UseRealTime();

double resident_bytes() {
  double pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * static_cast<double>(::getpagesize());
}

// Resident memory for a table of the default size that has seen as many principals as it has room
// for.
void principal_bytes(benchmark::State& state) {
  const Policy policy(config_with(0, 0), {}, {});
  const std::uint32_t clients = policy.config().limits.max_principals;
  MemoryLimiter memory(64, clients, secret);
  Decider decider(policy, memory.limiter());
  Principal principal{Name("client")};
  const double before = resident_bytes();
  for ([[maybe_unused]] auto iteration : state) {
    for (principal.id.hash = 1; principal.id.hash <= clients; ++principal.id.hash)
      decider.admits(&principal, 1);
  }
  state.counters["bytes"] = (resident_bytes() - before) /
                            static_cast<double>(memory.limiter().tables().principals.usage(0).used);
}
BENCHMARK(principal_bytes)->Iterations(1);

}  // namespace
}  // namespace edgelimit::bench

BENCHMARK_MAIN();
