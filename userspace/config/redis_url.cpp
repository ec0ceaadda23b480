#include "config/redis_url.h"

#include <boost/url/parse.hpp>

#include "base/error.h"
#include "base/text.h"

namespace edgelimit {

RedisUrl RedisUrl::parse(std::string_view text) {
  // The error never repeats the text, which may hold a password.
  const auto invalid = [] {
    return Error(
        R"(not a Redis URL; write it like "redis://127.0.0.1:6379" or "rediss://user:password@host/0")");
  };
  const auto url = boost::urls::parse_uri(trim(text));
  if (!url || url->encoded_host().empty() || url->has_query()) throw invalid();
  RedisUrl redis;
  redis.tls = iequals(url->scheme(), "rediss");
  redis.host = url->host_address();
  if (url->has_port()) redis.port = parse_number<std::uint16_t>(url->port()).value_or(0);
  redis.user = url->user();
  redis.password = url->password();
  const std::string path = url->path();
  const auto database = path.size() > 1 ? parse_number<std::uint32_t>(path.substr(1)) : 0U;
  if ((!redis.tls && !iequals(url->scheme(), "redis")) || redis.port == 0 || !database) {
    throw invalid();
  }
  redis.database = *database;
  return redis;
}

std::string RedisUrl::text() const {
  const bool ipv6 = host.find(':') != std::string::npos;
  return fmt::format("{}://{}:{}{}", tls ? "rediss" : "redis", ipv6 ? "[" + host + "]" : host, port,
                     database == 0 ? "" : fmt::format("/{}", database));
}

}  // namespace edgelimit
