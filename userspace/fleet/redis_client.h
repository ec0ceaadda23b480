#pragma once

#include <map>
#include <set>

#include "config/config.h"
#include "fleet/redis_connection.h"

namespace edgelimit {

struct Script {
  explicit Script(std::string_view source);

  std::string text;
  std::string sha1;
};

// Sends each command to the server that owns its key: the only one, the master that the sentinels
// name, or one of a cluster's. It belongs to its loop's thread.
class RedisClient {
 public:
  RedisClient(Loop& loop, const Config::Fleet& config);

  // The keys must share a hash slot. An error reply reaches `on_reply` as null.
  void run(const Script& script, const std::vector<std::string>& keys, const Command& arguments,
           OnReply on_reply);
  // For commands with no key.
  std::vector<RedisConnection*> masters();

  void tick(Nanos patience);

  bool is_responsive(std::string_view key);
  // Why some keys cannot be served now, or empty.
  std::string problem();
  std::uint64_t commands_sent() const { return commands_; }

 private:
  struct Call;

  RedisConnection& connection_to(const std::string& host, std::uint16_t port);
  RedisConnection* owner_of(std::string_view key);
  void dispatch(const std::shared_ptr<Call>& call, RedisConnection* connection);
  void redirect(const std::shared_ptr<Call>& call, RedisConnection& from, std::string_view error);
  void discover();
  void use_slots(const redisReply& reply, RedisConnection& asked);
  void assign_all(RedisConnection& master);

  Loop& loop_;
  RedisUrl url_template_;  // the scheme and credentials of every data server
  std::string master_name_;
  std::optional<RedisTls> tls_;
  std::vector<std::unique_ptr<RedisConnection>> sentinels_;
  std::map<std::pair<std::string, std::uint16_t>, RedisConnection> servers_;
  std::vector<RedisConnection*> seeds_;   // whom to ask about the topology
  std::vector<RedisConnection*> owners_;  // by hash slot
  std::set<RedisConnection*> masters_;
  std::size_t next_seed_ = 0;
  Instant next_discovery_;
  Instant last_error_at_;
  std::string last_error_;
  std::uint64_t commands_ = 0;
};

}  // namespace edgelimit
