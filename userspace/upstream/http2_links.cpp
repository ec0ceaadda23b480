#include "upstream/http2_links.h"

namespace edgelimit {
namespace {

constexpr std::size_t max_idle_http2_links = 128;

}  // namespace

bool Http2Links::attach(Http2Stream& stream, Group group, std::size_t body_bytes) {
  const auto has_room = [&](const Http2Link& link) { return link.has_room(body_bytes); };
  Sharing& in_use = in_use_[group];
  auto found = std::ranges::find_if(in_use, has_room);
  if (found == in_use.end()) {
    found = std::ranges::find_if(idle_, has_room);
    if (found == idle_.end()) return false;
  }
  Http2Link& link = *found;
  link.sharing_hook.unlink();
  in_use.push_front(link);
  link.attach(stream);
  return true;
}

void Http2Links::attach_to_new(Http2Stream& stream, std::optional<Group> group, Loop& loop,
                               std::unique_ptr<Link> link, Instant deadline) {
  Sharing* sharing = group ? &in_use_[*group] : nullptr;
  all_.push_back(*std::make_unique<Http2Link>(loop, *this, std::move(link), deadline).release());
  Http2Link& made = all_.back();
  made.attach(stream);
  if (sharing != nullptr) {
    sharing->push_front(made);
  } else {
    made.retire();
  }
}

void Http2Links::sweep(Instant now) {
  for (Http2Link& link : all_) link.sweep(now);
  shrink(max_idle_http2_links);
  std::erase_if(in_use_, [](const auto& entry) { return entry.second.empty(); });
}

void Http2Links::shrink(std::size_t keep) {
  for (std::size_t count = idle_.size(); count > keep; --count) idle_.back().retire();
}

void Http2Links::retire_all() {
  for (Http2Link& link : all_) link.retire();
  declined_at_.reset();
}

void Http2Links::on_settings(std::uint32_t stream_limit) {
  likely_stream_limit = std::max(stream_limit, 1U);
  backend_->speaks_http2 = true;
  declined_at_.reset();
}

void Http2Links::on_declined(std::unique_ptr<Link> link, Instant now) {
  backend_->speaks_http2 = false;
  declined_at_ = now;
  if (link) pool_.put(std::move(link), now);
}

void Http2Links::on_idle(Http2Link& link) noexcept {
  link.sharing_hook.unlink();
  idle_.push_front(link);
}

void Http2Links::destroy(Http2Link& link) {
  all_.erase_and_dispose(all_.iterator_to(link), std::default_delete<Http2Link>{});
}

}  // namespace edgelimit
