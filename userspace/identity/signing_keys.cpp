#include "identity/signing_keys.h"

#include <cjose/cjose.h>
#include <openssl/err.h>
#include <openssl/evp.h>

#include <boost/json/serialize.hpp>

#include "base/error.h"
#include "base/fd.h"
#include "base/text.h"
#include "identity/base64.h"
#include "identity/claims.h"
#include "identity/token.h"

namespace edgelimit {
namespace {

constexpr std::size_t max_keys = 256;
constexpr std::size_t min_secret_bytes = 32;

using Jwk = Owned<cjose_jwk_t, cjose_jwk_release>;
using EdwardsKey = Owned<EVP_PKEY, EVP_PKEY_free>;

std::vector<std::string> hmac_algorithms() {
  return {"HS256", "HS384", "HS512"};
}

std::vector<std::string> algorithms_for(const cjose_jwk_t* jwk, bool secrets_too) {
  const std::size_t bits = cjose_jwk_get_keysize(jwk, nullptr);
  switch (cjose_jwk_get_kty(jwk, nullptr)) {
    case CJOSE_JWK_KTY_RSA:
      if (bits >= 2048) return {"RS256", "RS384", "RS512", "PS256", "PS384", "PS512"};
      break;
    case CJOSE_JWK_KTY_EC:
      return {fmt::format("ES{}", std::min<std::size_t>(bits, 512))};
    case CJOSE_JWK_KTY_OCT:
      if (secrets_too && bits >= 8 * min_secret_bytes) return hmac_algorithms();
      break;
  }
  return {};
}

// cjose sizes its buffers by the signature, so one of another length must never reach it.
bool has_signature_for(const Token& token, const cjose_jwk_t* jwk) {
  std::size_t bytes = (cjose_jwk_get_keysize(jwk, nullptr) + 7) / 8;
  if (cjose_jwk_get_kty(jwk, nullptr) == CJOSE_JWK_KTY_EC) bytes *= 2;
  if (cjose_jwk_get_kty(jwk, nullptr) == CJOSE_JWK_KTY_OCT)
    bytes = parse_number<std::size_t>(std::string_view(token.algorithm).substr(2)).value_or(0) / 8;
  const std::string_view signature = token.encoded_signature();
  return signature.size() == (bytes * 4 + 2) / 3 && signature.find('=') == std::string_view::npos;
}

bool is_signed_by(const Token& token, const cjose_jwk_t* jwk) {
  if (!has_signature_for(token, jwk)) return false;
  const Owned<cjose_jws_t, cjose_jws_release> jws(
      cjose_jws_import(token.text.data(), token.text.size(), nullptr));
  if (!jws) return false;
  // cjose reads the header again, and must find the algorithm that the key was chosen for.
  const char* algorithm = cjose_header_get(cjose_jws_get_protected(jws.get()), "alg", nullptr);
  return algorithm != nullptr && algorithm == token.algorithm &&
         cjose_jws_verify(jws.get(), jwk, nullptr);
}

const unsigned char* bytes_of(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

// cjose has no EdDSA (RFC 8037), so OpenSSL is used for it directly.
EdwardsKey import_edwards_key(const boost::json::object& jwk) {
  const std::string curve = claim(jwk, "crv");
  const std::string point = decode_base64url(claim(jwk, "x")).value_or("");
  if (curve != "Ed25519" && curve != "Ed448") return nullptr;
  return EdwardsKey(
      EVP_PKEY_new_raw_public_key(curve == "Ed448" ? EVP_PKEY_ED448 : EVP_PKEY_ED25519, nullptr,
                                  bytes_of(point), point.size()));
}

bool is_signed_by(const Token& token, EVP_PKEY* key) {
  const std::string signature = decode_base64url(token.encoded_signature()).value_or("");
  const Owned<EVP_MD_CTX, EVP_MD_CTX_free> context(EVP_MD_CTX_new());
  return context && EVP_DigestVerifyInit(context.get(), nullptr, nullptr, nullptr, key) == 1 &&
         EVP_DigestVerify(context.get(), bytes_of(signature), signature.size(),
                          bytes_of(token.signed_part()), token.signed_part().size()) == 1;
}

}  // namespace

struct SigningKeys::Key {
  std::string id;
  std::vector<std::string> algorithms{};
  // Exactly one of the two keys is set.
  Jwk jwk{};
  EdwardsKey edwards{};
};

void SigningKeys::add_set(std::string_view json, bool secrets_too) {
  const auto set = parse_object(json);
  const boost::json::value* list = set ? set->if_contains("keys") : nullptr;
  if (list == nullptr || !list->is_array())
    throw Error(R"(it is not a JWK set: expected {{"keys": [...]}})");
  if (list->get_array().size() > max_keys) throw Error("it has more than {} keys", max_keys);
  const std::size_t before = keys_.size();
  for (const boost::json::value& entry : list->get_array()) {
    if (!entry.is_object() || claim(entry.get_object(), "use") == "enc") continue;
    const boost::json::object& fields = entry.get_object();
    Key key{claim(fields, "kid")};
    if (claim(fields, "kty") == "OKP") {
      key.edwards = import_edwards_key(fields);
      if (key.edwards) key.algorithms = {"EdDSA", claim(fields, "crv")};
    } else {
      const std::string text = boost::json::serialize(entry);
      key.jwk.reset(cjose_jwk_import(text.data(), text.size(), nullptr));
      if (key.jwk) key.algorithms = algorithms_for(key.jwk.get(), secrets_too);
    }
    ERR_clear_error();
    const std::string only = claim(fields, "alg");
    std::erase_if(key.algorithms,
                  [&](const std::string& each) { return !only.empty() && each != only; });
    if (!key.algorithms.empty()) keys_.push_back(std::make_shared<Key>(std::move(key)));
  }
  if (keys_.size() == before)
    throw Error("it has no signing key: RSA of 2048 bits or more, EC, Ed25519 or Ed448");
}

void SigningKeys::add_secret(std::string_view secret) {
  if (secret.size() < min_secret_bytes)
    throw Error("the secret is shorter than {} bytes", min_secret_bytes);
  Jwk jwk(cjose_jwk_create_oct_spec(reinterpret_cast<const std::uint8_t*>(secret.data()),
                                    secret.size(), nullptr));
  if (!jwk) throw Error("the secret cannot be used");
  keys_.push_back(std::make_shared<Key>(Key{"", hmac_algorithms(), std::move(jwk)}));
}

SigningKeys::Result SigningKeys::verify(const Token& token) const {
  if (token.algorithm.empty() || iequals(token.algorithm, "none")) return {Rejection::algorithm};
  const std::string& id = token.key_id;
  bool id_is_known = false;
  Rejection rejection = Rejection::unknown_key;
  for (const auto& key : keys_) {
    if (!id.empty() && !key->id.empty() && key->id != id) continue;
    const bool is_named = !id.empty() && key->id == id;
    id_is_known |= is_named;
    if (std::ranges::count(key->algorithms, token.algorithm) == 0) {
      if (rejection == Rejection::unknown_key && (is_named || id.empty()))
        rejection = Rejection::algorithm;
      continue;
    }
    const bool verified =
        key->jwk ? is_signed_by(token, key->jwk.get()) : is_signed_by(token, key->edwards.get());
    ERR_clear_error();
    if (verified) return {};
    rejection = Rejection::signature;
  }
  return {rejection, !id_is_known};
}

}  // namespace edgelimit
