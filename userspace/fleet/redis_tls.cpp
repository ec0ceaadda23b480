#include "fleet/redis_tls.h"

#include <openssl/ssl.h>

#include "base/error.h"

namespace edgelimit {
namespace {

void note_message(int sent, int /*version*/, int type, const void* message, std::size_t size,
                  SSL* /*session*/, void* notes) {
  if (sent != 0 || size < 2) return;
  auto& handshake = *static_cast<RedisTls::Handshake*>(notes);
  const auto* bytes = static_cast<const unsigned char*>(message);
  if (type == SSL3_RT_HANDSHAKE && bytes[0] == SSL3_MT_CERTIFICATE_REQUEST)
    handshake.asked_for_certificate = true;
  if (type == SSL3_RT_ALERT && bytes[0] == SSL3_AL_FATAL) handshake.alert = bytes[1];
}

}  // namespace

std::optional<RedisTls> RedisTls::of(const Config::Fleet& config) {
  if (config.cert.empty() != config.key.empty())
    throw Error("fleet.cert and fleet.key go together; set both");
  if (!config.redis.empty() && config.redis.front().tls) return RedisTls(config);
  if (!config.cert.empty() || !config.server_name.empty()) {
    throw Error("{} is for TLS; write rediss:// in fleet.redis, or remove it",
                config.cert.empty() ? "fleet.server_name" : "fleet.cert");
  }
  return std::nullopt;
}

RedisTls::RedisTls(const Config::Fleet& config)
    : client_(config.ca_file, true),
      server_name_(config.server_name),
      has_certificate_(!config.cert.empty()) {
  try {
    if (has_certificate_) client_.present(config.cert, config.key);
  } catch (const Error& error) {
    throw Error("fleet.cert and fleet.key: {}", error.what());
  }
}

TlsSession RedisTls::session(const std::string& host, Handshake& handshake) const {
  handshake = {};
  TlsSession session = client_.session(server_name_.empty() ? host : server_name_);
  if (session) {
    SSL_set_msg_callback(session.get(), note_message);
    SSL_set_msg_callback_arg(session.get(), &handshake);
  }
  return session;
}

std::string RedisTls::explain(const SSL& session, const Handshake& handshake,
                              const std::string& failure) const {
  const long verdict = SSL_get_verify_result(&session);
  if (verdict == X509_V_ERR_HOSTNAME_MISMATCH || verdict == X509_V_ERR_IP_ADDRESS_MISMATCH) {
    return server_name_.empty()
               ? "its certificate is for another name; set fleet.server_name to that name"
               : fmt::format("its certificate is not for {}; correct fleet.server_name",
                             server_name_);
  }
  if (verdict != X509_V_OK) {
    const bool dates =
        verdict == X509_V_ERR_CERT_HAS_EXPIRED || verdict == X509_V_ERR_CERT_NOT_YET_VALID;
    return fmt::format("its certificate is not accepted ({}); {}",
                       X509_verify_cert_error_string(verdict),
                       dates ? "renew it, or correct this host's clock"
                             : "set fleet.ca_file to the CA that issued it");
  }
  std::string cause = handshake.alert ? SSL_alert_desc_string_long(*handshake.alert) : failure;
  if (!handshake.asked_for_certificate) return cause;
  return has_certificate_
             ? fmt::format("it refused the client certificate ({}); check fleet.cert", cause)
             : "it asks for a client certificate; set fleet.cert and fleet.key";
}

}  // namespace edgelimit
