#include "upstream/link_pool.h"

#include "upstream/http2_links.h"

namespace edgelimit {
namespace {

constexpr Nanos max_idle_time = 1min;
constexpr std::size_t max_idle_links = 1024;

// Closes with a reset, because after an orderly close the port would stay in use for a minute.
void close_oldest(std::vector<std::unique_ptr<Link>>& links, std::size_t keep) {
  if (links.size() <= keep) return;
  const auto kept = links.end() - static_cast<std::ptrdiff_t>(keep);
  std::for_each(links.begin(), kept, [](const auto& link) { link->stream.reset_on_close(); });
  links.erase(links.begin(), kept);
}

}  // namespace

LinkPool::LinkPool() = default;
LinkPool::~LinkPool() = default;

std::unique_ptr<Link> LinkPool::take(const Backend& backend, Nanos max_rest, Instant now) {
  auto& links = idle_[&backend];
  while (!links.empty() && now - links.back()->idle_since <= max_rest) {
    std::unique_ptr<Link> link = std::move(links.back());
    links.pop_back();
    if (link->is_quiet()) return link;
  }
  return nullptr;
}

void LinkPool::put(std::unique_ptr<Link> link, Instant now) {
  auto& links = idle_[link->backend.get()];
  close_oldest(links, max_idle_links - 1);
  link->idle_since = now;
  links.push_back(std::move(link));
}

Http2Links& LinkPool::http2_links_to(const std::shared_ptr<Backend>& backend) {
  if (const auto found = http2_.find(backend.get()); found != http2_.end()) return *found->second;
  return *http2_.emplace(backend.get(), std::make_unique<Http2Links>(*this, backend)).first->second;
}

void LinkPool::clear() {
  idle_.clear();
  for (auto& [backend, links] : http2_) links->retire_all();
}

// Nobody holds these, so no holder would ever be found over its share for them.
void LinkPool::shrink(Pressure pressure) {
  keep_spare(pressure < Pressure::principals_only ? 4 : 0);
}

void LinkPool::keep_spare(std::size_t kept) {
  for (auto& [backend, links] : idle_) close_oldest(links, kept);
  for (auto& [backend, links] : http2_) links->shrink(kept);
}

void LinkPool::sweep(Instant now) {
  for (auto& [backend, links] : idle_) {
    std::erase_if(links, [&](const auto& link) {
      return now - link->idle_since > max_idle_time || !link->is_quiet();
    });
  }
  std::erase_if(idle_, [](const auto& entry) { return entry.second.empty(); });
  for (auto& [backend, links] : http2_) links->sweep(now);
  std::erase_if(http2_, [&](const auto& entry) { return !entry.second->is_worth_keeping(now); });
}

}  // namespace edgelimit
