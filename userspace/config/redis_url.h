#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace edgelimit {

struct RedisUrl {
  bool tls = false;
  std::string host;
  std::uint16_t port = 6379;
  std::string user;
  std::string password;
  std::uint32_t database = 0;

  // redis://[[user]:password@]host[:port][/database], or rediss:// for TLS.
  static RedisUrl parse(std::string_view text);

  // Without the user and the password.
  std::string text() const;
};

}  // namespace edgelimit
