#include "monitor/scarcity.h"

#include <fmt/format.h>

#include "base/text.h"

namespace edgelimit {

std::string name_of(const Ledger::Entry& holder, const Prefixes& prefixes) {
  if (holder.kind != Holder::Kind::principal) return Source{holder.key}.network(prefixes).text();
  // An answer that a proxy has yet to take outlasts its request, which knew the name.
  return holder.name.empty() ? "a principal behind a proxy" : printable(holder.name);
}

std::string problem_in(const ResourceReport& report, const Prefixes& prefixes) {
  constexpr PerResource<std::string_view> shortages{"memory is", "descriptors are",
                                                    "ports for upstream connections are",
                                                    "the kernel's socket memory is"};
  constexpr PerResource<std::string_view> cures{
      "give the daemon more memory", "raise LimitNOFILE or ulimit -n",
      "widen net.ipv4.ip_local_port_range, or give the upstream more addresses",
      "raise net.ipv4.tcp_mem"};
  const Resource resource = report.resource;
  std::string text = fmt::format("{} running out, so those who hold the most are being turned away",
                                 shortages[resource]);
  if (!report.census.heaviest.empty()) {
    const Ledger::Entry& heaviest = report.census.heaviest.front();
    const bool bytes = resource == Resource::memory || resource == Resource::socket_memory;
    text += fmt::format("; {} holds the most, {} of {}{}", name_of(heaviest, prefixes),
                        heaviest.amounts[resource] >> (bytes ? 10 : 0),
                        report.usage.capacity >> (bytes ? 10 : 0), bytes ? " KiB" : "");
  }
  return fmt::format("{}; if this is no flood, {}", text, cures[resource]);
}

}  // namespace edgelimit
