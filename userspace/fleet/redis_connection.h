#pragma once

#include <hiredis/hiredis.h>

#include <deque>
#include <future>

#include "base/address.h"
#include "config/redis_url.h"
#include "fleet/redis_tls.h"
#include "net/stream.h"

namespace edgelimit {

using Command = std::vector<std::string>;
// The reply is null if the connection failed first.
using OnReply = std::function<void(const redisReply*)>;

inline std::string_view text_of(const redisReply& reply) {
  return {reply.str, reply.str == nullptr ? 0 : reply.len};
}

// The elements of an array reply, or none.
inline std::span<redisReply* const> items_of(const redisReply* reply) {
  if (reply == nullptr || reply->type != REDIS_REPLY_ARRAY) return {};
  return {reply->element, reply->elements};
}

// One pipelined connection to one server, which it keeps making again whenever it fails.
class RedisConnection final : public Task {
 public:
  // `tls` may be null. A sentinel often needs no password where its servers do.
  RedisConnection(Loop& loop, RedisUrl url, const RedisTls* tls, bool sentinel);
  ~RedisConnection() override;

  // Fails at once unless it is ready.
  void send(const Command& command, OnReply on_reply);

  // Reconnects, probes and times out. `patience` is the longest that a request would wait.
  void tick(Nanos patience);

  bool is_ready() const { return ready_; }
  // Ready, and not known to be slower than `patience`.
  bool is_responsive() const;
  // Why it is not responsive.
  std::string problem() const;
  const RedisUrl& url() const { return url_; }

 private:
  struct Pending {
    Instant sent;
    OnReply on_reply;
  };

  void run() override;
  void exchange_bytes();
  void keep_alive();
  void connect(const std::vector<Address>& addresses);
  void greet();
  void queue(const Command& command, OnReply on_reply);
  bool read_replies();
  std::string why_stream_failed() const;
  void fail(std::string why);

  RedisUrl url_;
  const RedisTls* tls_;
  bool sentinel_;
  std::future<std::vector<Address>> resolving_;
  RedisTls::Handshake handshake_;
  std::unique_ptr<Stream> stream_;
  Owned<redisReader, redisReaderFree> reader_;
  Buffer out_;
  std::deque<Pending> pending_;
  Instant attempted_;
  Instant probed_;
  Nanos patience_ = 1s;
  std::size_t attempts_ = 0;
  unsigned late_replies_ = 0;
  bool established_ = false;
  bool heard_from_ = false;
  bool ready_ = false;
  std::string rejection_;
  std::string failure_ = "not connected yet";
};

}  // namespace edgelimit
