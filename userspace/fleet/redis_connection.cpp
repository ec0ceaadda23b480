#include "fleet/redis_connection.h"

#include "base/error.h"
#include "base/text.h"
#include "net/socket.h"

namespace edgelimit {
namespace {

constexpr Nanos retry_pause = 250ms;
constexpr Nanos probe_interval = 250ms;
constexpr Nanos give_up_after = 1500ms;
constexpr unsigned max_late_replies = 3;
constexpr std::size_t max_pending = 1 << 16;
// Short enough to fit in a std::string without allocating.
constexpr const char* out_of_memory = "out of memory";

}  // namespace

RedisConnection::RedisConnection(Loop& loop, RedisUrl url, const RedisTls* tls, bool sentinel)
    : Task(loop), url_(std::move(url)), tls_(tls), sentinel_(sentinel) {
  tick(patience_);
}

RedisConnection::~RedisConnection() = default;

void RedisConnection::send(const Command& command, OnReply on_reply) {
  if (ready_ && pending_.size() < max_pending) {
    queue(command, std::move(on_reply));
  } else if (on_reply) {
    on_reply(nullptr);
  }
}

void RedisConnection::queue(const Command& command, OnReply on_reply) {
  std::vector<const char*> words;
  std::vector<std::size_t> sizes;
  for (const std::string& word : command) {
    words.push_back(word.data());
    sizes.push_back(word.size());
  }
  char* text = nullptr;
  const auto size =
      redisFormatCommandArgv(&text, static_cast<int>(words.size()), words.data(), sizes.data());
  if (size < 0) throw std::bad_alloc();
  const Owned<char, redisFreeCommand> owned(text);
  // Replies are matched to commands by their order, so both are kept or neither.
  pending_.push_back({loop().now(), std::move(on_reply)});
  try {
    out_ += {text, static_cast<std::size_t>(size)};
  } catch (const std::bad_alloc&) {
    pending_.pop_back();
    throw;
  }
  wake();
}

void RedisConnection::tick(Nanos patience) {
  patience_ = patience;
  try {
    keep_alive();
  } catch (const std::bad_alloc&) {
    fail(out_of_memory);
  } catch (const std::system_error&) {
    attempted_ = loop().now();
    fail("no thread could be started to resolve the name");
  }
}

void RedisConnection::keep_alive() {
  const Instant now = loop().now();
  if (resolving_.valid()) {
    if (resolving_.wait_for(0s) == std::future_status::ready) connect(resolving_.get());
  } else if (!stream_) {
    if (now - attempted_ < retry_pause) return;
    if (const auto literal = Address::parse_literal(url_.host)) {
      connect({*literal});
    } else {
      resolving_ = std::async(std::launch::async, resolve, url_.host);
    }
  } else if (!established_ || !pending_.empty()) {
    if (now - (established_ ? pending_.front().sent : attempted_) > give_up_after + patience_)
      fail("it does not answer");
  } else if (now - probed_ >= probe_interval) {
    probed_ = now;
    queue({"PING"}, nullptr);
  }
}

bool RedisConnection::is_responsive() const {
  return ready_ && late_replies_ < max_late_replies &&
         (pending_.empty() || loop().now() - pending_.front().sent <= patience_);
}

std::string RedisConnection::problem() const {
  return fmt::format("{}: {}", url_.text(), ready_ ? "it is slower than fleet.timeout" : failure_);
}

void RedisConnection::connect(const std::vector<Address>& addresses) {
  attempted_ = loop().now();
  Fd fd =
      addresses.empty() ? Fd{} : connect_to({addresses[attempts_++ % addresses.size()], url_.port});
  if (!fd) {
    fail(addresses.empty() ? "the name does not resolve" : errno_text());
    return;
  }
  stream_ = std::make_unique<Stream>(loop(), std::move(fd), this);
  if (tls_ != nullptr) stream_->start_tls(tls_->session(url_.host, handshake_));
  reader_.reset(redisReaderCreate());
  if (!reader_) throw std::bad_alloc();
}

void RedisConnection::greet() {
  // An error's text may repeat the command, password and all, so only its first word is kept.
  const auto expect_success = [this](std::string_view step) {
    return [this, step](const redisReply* reply) {
      if (reply == nullptr || reply->type != REDIS_REPLY_ERROR || !rejection_.empty()) return;
      std::string_view text = text_of(*reply);
      rejection_ = fmt::format("it refused {} ({})", step, printable(take_until(text, ' ')));
    };
  };
  if (!url_.password.empty()) {
    queue(url_.user.empty() ? Command{"AUTH", url_.password}
                            : Command{"AUTH", url_.user, url_.password},
          sentinel_ ? OnReply{} : expect_success("the password"));
  }
  if (url_.database != 0 && !sentinel_)
    queue({"SELECT", std::to_string(url_.database)}, expect_success("the database"));
  queue({"PING"}, [this, check = expect_success("PING")](const redisReply* reply) {
    check(reply);
    ready_ = reply != nullptr && rejection_.empty();
    late_replies_ = 0;
  });
}

// After a failed allocation, part of a reply may be gone. Only a new connection is sure to be in
// step.
void RedisConnection::run() {
  try {
    if (stream_) exchange_bytes();
  } catch (const std::bad_alloc&) {
    fail(out_of_memory);
  }
}

void RedisConnection::exchange_bytes() {
  if (!established_) {
    established_ = stream_->establish();
    if (established_) greet();
  }
  while (established_ && stream_->flush(out_)) {
  }
  if (established_ && !read_replies()) {
    fail("it does not speak the Redis protocol");
  } else if (!rejection_.empty()) {
    fail(std::exchange(rejection_, {}));
  } else if (stream_->failed() || stream_->ended()) {
    fail(why_stream_failed());
  }
}

std::string RedisConnection::why_stream_failed() const {
  std::string failure = stream_->failure();
  if (heard_from_) return failure;
  if (stream_->tls() != nullptr) return tls_->explain(*stream_->tls(), handshake_, failure);
  return established_ ? failure + "; if it expects TLS, write rediss:// in fleet.redis" : failure;
}

bool RedisConnection::read_replies() {
  Buffer in;
  while (stream_->read(in)) {
    const std::string_view bytes = in.view();
    redisReaderFeed(reader_.get(), bytes.data(), bytes.size());
    in.clear();
  }
  while (true) {
    void* parsed = nullptr;
    if (redisReaderGetReply(reader_.get(), &parsed) != REDIS_OK) return false;
    if (parsed == nullptr) return true;
    const Owned<void, freeReplyObject> reply(parsed);
    if (pending_.empty()) return false;
    heard_from_ = true;
    const Pending answered = std::move(pending_.front());
    pending_.pop_front();
    late_replies_ = loop().now() - answered.sent > patience_ ? late_replies_ + 1 : 0;
    const auto* answer = static_cast<const redisReply*>(parsed);
    if (answered.on_reply) answered.on_reply(answer);
    // A master that is demoted keeps its connections, and its name may now be another server's.
    if (answer->type == REDIS_REPLY_ERROR &&
        text_of(*answer).find("READONLY") != std::string_view::npos)
      rejection_ = "it is a read-only replica";
  }
}

void RedisConnection::fail(std::string why) {
  failure_ = std::move(why);
  ready_ = established_ = heard_from_ = false;
  stream_.reset();
  out_.clear();
  while (!pending_.empty()) {
    const OnReply on_reply = std::move(pending_.front().on_reply);
    pending_.pop_front();
    try {
      if (on_reply) on_reply(nullptr);
    } catch (const std::bad_alloc&) {
      failure_ = out_of_memory;  // the other callers must still be told
    }
  }
}

}  // namespace edgelimit
