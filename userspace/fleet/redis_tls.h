#pragma once

#include "config/config.h"
#include "net/tls.h"

namespace edgelimit {

// TLS towards Redis servers and sentinels, and which setting cures a handshake that fails.
class RedisTls {
 public:
  // What one connection's server has said. Under TLS 1.3 a refused client certificate fails no
  // handshake, and shows only as a connection that is lost soon after.
  struct Handshake {
    bool asked_for_certificate = false;
    std::optional<int> alert;
  };

  // Nothing for redis://. Throws if the settings do not go together, or a file is unusable.
  static std::optional<RedisTls> of(const Config::Fleet& config);

  // It writes to `handshake`, which must outlive it.
  TlsSession session(const std::string& host, Handshake& handshake) const;
  // Why a connection ended before its first reply. `failure` is what the stream knows.
  std::string explain(const SSL& session, const Handshake& handshake,
                      const std::string& failure) const;

 private:
  explicit RedisTls(const Config::Fleet& config);

  TlsClient client_;
  std::string server_name_;
  bool has_certificate_;
};

}  // namespace edgelimit
