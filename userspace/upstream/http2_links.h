#pragma once

#include "upstream/http2_link.h"

namespace edgelimit {

// One worker's HTTP/2 links to one backend. A link that is in use is for one group of clients:
// everyone, or a single holder. An idle one is for whoever comes next.
class Http2Links {
 public:
  using Group = std::uint64_t;  // a holder's key, or `everyone`
  static constexpr Group everyone = 0;

  Http2Links(LinkPool& pool, std::shared_ptr<Backend> backend)
      : pool_(pool), backend_(std::move(backend)) {}
  Http2Links(const Http2Links&) = delete;
  Http2Links& operator=(const Http2Links&) = delete;
  ~Http2Links() { all_.clear_and_dispose(std::default_delete<Http2Link>{}); }

  // Puts the stream on a link that has room for it and `body_bytes`. False if there is none.
  bool attach(Http2Stream& stream, Group group, std::size_t body_bytes);
  // Puts the stream on a new link, which is still connecting. With no group, no other stream will
  // ever use it.
  void attach_to_new(Http2Stream& stream, std::optional<Group> group, Loop& loop,
                     std::unique_ptr<Link> link, Instant deadline);

  // Whether the backend has chosen HTTP/1.1 in a TLS handshake within that time.
  bool has_declined(Nanos within, Instant now) const {
    return declined_at_ && now - *declined_at_ < within;
  }

  void sweep(Instant now);
  // Closes all idle links but `keep`.
  void shrink(std::size_t keep);
  // Closes each link as soon as it is idle.
  void retire_all();
  bool is_worth_keeping(Instant now) const { return !all_.empty() || has_declined(memory, now); }

  // How long a backend that has chosen HTTP/1.1 is not offered HTTP/2 again.
  static constexpr Nanos memory = 1min;

  // The rest is for Http2Link.
  void on_settings(std::uint32_t stream_limit);
  // `link`, if there is one, is fit for HTTP/1.1.
  void on_declined(std::unique_ptr<Link> link, Instant now);
  void on_idle(Http2Link& link) noexcept;
  void destroy(Http2Link& link);

  std::uint32_t likely_stream_limit = Http2Link::max_streams;

 private:
  template <auto Hook, class HookType>
  using List =
      boost::intrusive::list<Http2Link, boost::intrusive::member_hook<Http2Link, HookType, Hook>,
                             boost::intrusive::constant_time_size<false>>;
  using Sharing = List<&Http2Link::sharing_hook, decltype(Http2Link::sharing_hook)>;

  LinkPool& pool_;
  std::shared_ptr<Backend> backend_;  // the pool finds this object by its address
  List<&Http2Link::owner_hook, decltype(Http2Link::owner_hook)> all_;
  // Both have the latest link first.
  std::unordered_map<Group, Sharing> in_use_;
  Sharing idle_;
  std::optional<Instant> declined_at_;
};

}  // namespace edgelimit
