#include "fleet/redis_client.h"

#include <fmt/format.h>
#include <openssl/sha.h>

#include <boost/crc.hpp>

#include "base/file.h"

namespace edgelimit {
namespace {

constexpr std::size_t slot_count = 16384;
constexpr int max_attempts = 4;
constexpr Nanos discovery_interval = 500ms;

std::size_t slot_of(std::string_view key) {
  const std::size_t open = key.find('{');
  const std::size_t close = key.find('}', open);
  if (close != std::string_view::npos && close > open + 1)
    key = key.substr(open + 1, close - open - 1);
  boost::crc_optimal<16, 0x1021> xmodem;
  xmodem.process_bytes(key.data(), key.size());
  return xmodem.checksum() % slot_count;
}

}  // namespace

Script::Script(std::string_view source) : text(source) {
  std::array<unsigned char, SHA_DIGEST_LENGTH> digest{};
  SHA1(reinterpret_cast<const unsigned char*>(text.data()), text.size(), digest.data());
  sha1 = fmt::format("{:02x}", fmt::join(digest, ""));
}

struct RedisClient::Call {
  const Script& script;
  Command command;
  OnReply on_reply;
  int attempts = 0;
  bool asking = false;  // its slot is on the move; ASKING covers only the next command

  void finish(const redisReply* reply) {
    if (on_reply) std::exchange(on_reply, nullptr)(reply);
  }
};

RedisClient::RedisClient(Loop& loop, const Config::Fleet& config)
    : loop_(loop),
      url_template_(config.redis.at(0)),
      master_name_(config.sentinel_master),
      tls_(RedisTls::of(config)),
      owners_(slot_count) {
  if (!config.password_file.empty()) url_template_.password = trim(read_file(config.password_file));
  for (const RedisUrl& url : config.redis) {
    if (master_name_.empty()) {
      seeds_.push_back(&connection_to(url.host, url.port));
    } else {
      RedisUrl own = url;
      if (own.password.empty())
        std::tie(own.user, own.password) = std::tie(url_template_.user, url_template_.password);
      sentinels_.push_back(
          std::make_unique<RedisConnection>(loop, own, tls_ ? &*tls_ : nullptr, true));
      seeds_.push_back(sentinels_.back().get());
    }
  }
}

RedisConnection& RedisClient::connection_to(const std::string& host, std::uint16_t port) {
  RedisUrl url = url_template_;
  url.host = host;
  url.port = port;
  return servers_.try_emplace({host, port}, loop_, url, tls_ ? &*tls_ : nullptr, false)
      .first->second;
}

RedisConnection* RedisClient::owner_of(std::string_view key) {
  return owners_[slot_of(key)];
}

bool RedisClient::is_responsive(std::string_view key) {
  const RedisConnection* owner = owner_of(key);
  return owner != nullptr && owner->is_responsive();
}

void RedisClient::run(const Script& script, const std::vector<std::string>& keys,
                      const Command& arguments, OnReply on_reply) {
  Command command{"EVALSHA", script.sha1, std::to_string(keys.size())};
  command.insert(command.end(), keys.begin(), keys.end());
  command.insert(command.end(), arguments.begin(), arguments.end());
  dispatch(std::make_shared<Call>(Call{script, std::move(command), std::move(on_reply)}),
           owner_of(keys.at(0)));
}

void RedisClient::dispatch(const std::shared_ptr<Call>& call, RedisConnection* connection) {
  if (connection == nullptr || ++call->attempts > max_attempts) {
    call->finish(nullptr);
    return;
  }
  if (call->asking) connection->send({"ASKING"}, nullptr);
  commands_ += connection->is_ready() ? 1 : 0;
  connection->send(call->command, [this, call, connection](const redisReply* reply) {
    if (reply == nullptr || reply->type != REDIS_REPLY_ERROR) {
      call->finish(reply);
      return;
    }
    try {
      redirect(call, *connection, text_of(*reply));
    } catch (const std::bad_alloc&) {
      call->finish(nullptr);
    }
  });
}

void RedisClient::redirect(const std::shared_ptr<Call>& call, RedisConnection& from,
                           std::string_view error) {
  std::string_view rest = error;
  const std::string_view code = take_until(rest, ' ');
  if (code == "NOSCRIPT") {
    call->command[0] = "EVAL";
    call->command[1] = call->script.text;
    dispatch(call, &from);
    return;
  }
  take_until(rest, ' ');
  const std::size_t colon = rest.rfind(':');
  const auto port = parse_number<std::uint16_t>(rest.substr(colon + 1));
  if ((code == "MOVED" || code == "ASK") && port && colon != std::string_view::npos) {
    RedisConnection& owner =
        connection_to(colon == 0 ? from.url().host : std::string(rest.substr(0, colon)), *port);
    masters_.insert(&owner);
    call->asking = code == "ASK";
    dispatch(call, &owner);
    return;
  }
  last_error_ = fmt::format("{} answered {}", from.url().text(), printable(error.substr(0, 200)));
  last_error_at_ = loop_.now();
  call->finish(nullptr);
}

std::vector<RedisConnection*> RedisClient::masters() {
  return {masters_.begin(), masters_.end()};
}

void RedisClient::tick(Nanos patience) {
  // Servers that have left the topology are no longer reconnected.
  std::set<RedisConnection*> wanted = masters_;
  wanted.insert(seeds_.begin(), seeds_.end());
  for (RedisConnection* connection : wanted) connection->tick(patience);
  if (loop_.now() >= next_discovery_) discover();
}

void RedisClient::discover() {
  std::vector<RedisConnection*> candidates = seeds_;
  if (master_name_.empty()) candidates.insert(candidates.end(), masters_.begin(), masters_.end());
  std::erase_if(candidates, [](const RedisConnection* each) { return !each->is_ready(); });
  if (candidates.empty()) return;
  // Asking the same server each time avoids flapping between two that disagree for a moment.
  if (!candidates[next_seed_ % candidates.size()]->is_responsive()) ++next_seed_;
  RedisConnection* asked = candidates[next_seed_ % candidates.size()];
  next_discovery_ = loop_.now() + discovery_interval;
  if (master_name_.empty()) {
    asked->send({"CLUSTER", "SLOTS"}, [this, asked](const redisReply* reply) {
      if (reply != nullptr) use_slots(*reply, *asked);
    });
    return;
  }
  asked->send(
      {"SENTINEL", "get-master-addr-by-name", master_name_}, [this](const redisReply* reply) {
        const auto address = items_of(reply);
        const auto port =
            address.size() == 2 ? parse_number<std::uint16_t>(text_of(*address[1])) : std::nullopt;
        if (port) {
          assign_all(connection_to(std::string(text_of(*address[0])), *port));
        } else {
          ++next_seed_;
        }
      });
}

void RedisClient::use_slots(const redisReply& reply, RedisConnection& asked) {
  // A server with no cluster support says so with an error.
  if (reply.type == REDIS_REPLY_ERROR) {
    assign_all(asked);
    next_discovery_ = loop_.now() + 1min;
    return;
  }
  for (const redisReply* range : items_of(&reply)) {
    const auto parts = items_of(range);
    const auto master = parts.size() >= 3 ? items_of(parts[2]) : decltype(parts){};
    if (master.size() < 2 || parts[0]->integer < 0 || parts[0]->integer > parts[1]->integer ||
        std::cmp_greater_equal(parts[1]->integer, slot_count)) {
      continue;
    }
    const std::string host(text_of(*master[0]));
    std::fill(owners_.begin() + parts[0]->integer, owners_.begin() + parts[1]->integer + 1,
              &connection_to(host.empty() ? asked.url().host : host,
                             static_cast<std::uint16_t>(master[1]->integer)));
  }
  masters_ = std::set(owners_.begin(), owners_.end());
  masters_.erase(nullptr);
}

void RedisClient::assign_all(RedisConnection& master) {
  std::ranges::fill(owners_, &master);
  masters_ = {&master};
}

std::string RedisClient::problem() {
  if (masters_.empty()) {
    return seeds_.front()->is_ready()
               ? fmt::format("{} names no master", seeds_.front()->url().text())
               : seeds_.front()->problem();
  }
  for (const RedisConnection* master : masters_) {
    if (!master->is_responsive()) return master->problem();
  }
  return loop_.now() - last_error_at_ < 1s ? last_error_ : "";
}

}  // namespace edgelimit
