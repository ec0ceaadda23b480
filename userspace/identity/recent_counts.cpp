#include "identity/recent_counts.h"

#include <fmt/format.h>

#include <vector>

namespace edgelimit {
namespace {

constexpr Nanos period = 30s;
constexpr std::size_t max_sources_per_period = 16384;
constexpr std::size_t sources_named = 3;

std::string name_of(Source source) {
  return source == Source{} ? "callers that gave no address" : source.network(Prefixes{}).text();
}

}  // namespace

void RecentCounts::add(Source source, Instant now) noexcept {
  forget_old(now);
  try {
    ++newer_[source.key];
  } catch (const std::bad_alloc&) {
    return;
  }
}

std::uint64_t RecentCounts::of(Source source, Instant now) noexcept {
  forget_old(now);
  const auto in = [&](const Counts& counts) {
    const auto found = counts.find(source.key);
    return found == counts.end() ? 0 : found->second;
  };
  return in(newer_) + in(older_);
}

std::string RecentCounts::summary(Instant now) {
  forget_old(now);
  Counts both = older_;
  for (const auto& [key, count] : newer_) both[key] += count;
  if (both.empty()) return {};
  std::uint64_t total = 0;
  for (const auto& [key, count] : both) total += count;
  std::vector<std::pair<std::uint64_t, std::uint64_t>> top(std::min(both.size(), sources_named));
  std::partial_sort_copy(both.begin(), both.end(), top.begin(), top.end(),
                         [](const auto& a, const auto& b) { return a.second > b.second; });
  std::vector<std::string> names;
  names.reserve(top.size());
  for (const auto& [key, count] : top)
    names.push_back(fmt::format("{} ({})", name_of(Source{key}), count));
  return fmt::format("{} lately, most from {}", total, fmt::join(names, ", "));
}

void RecentCounts::forget_old(Instant now) noexcept {
  const Nanos age = now - newer_since_;
  if (age < period && newer_.size() < max_sources_per_period) return;
  older_ = age < 2 * period ? std::move(newer_) : Counts{};
  newer_ = Counts{};
  newer_since_ = now;
}

}  // namespace edgelimit
