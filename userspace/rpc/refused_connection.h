#pragma once

#include "net/stream.h"

struct nghttp2_session;

namespace edgelimit {

// A connection from a caller that may not use the server. gRPC never sees it, because gRPC has no
// bound on what one connection can make it read. Its calls are answered with PERMISSION_DENIED,
// and it is closed after a few kilobytes or seconds.
class RefusedConnection final : private Task {
 public:
  // `reason` must be printable ASCII with no percent sign, and must outlive the connection.
  RefusedConnection(Loop& loop, Fd fd, std::string_view reason);

  bool is_closed() const { return !stream_; }

 private:
  static void free_session(nghttp2_session* session);

  void run() override;
  // False once there is nothing more to do.
  bool answer_calls();
  int refuse(std::int32_t stream_id);

  std::string_view reason_;
  std::optional<Stream> stream_;
  Owned<nghttp2_session, free_session> session_;
  std::size_t bytes_read_ = 0;
  Instant deadline_;
  Timer timer_;
};

}  // namespace edgelimit
