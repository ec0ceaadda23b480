#include "identity/identifier.h"

#include "base/file.h"
#include "identity/app_verifier.h"
#include "identity/jwt_verifier.h"

namespace edgelimit {
namespace {

constexpr std::size_t max_credential_bytes = 16 << 10;

std::string_view bearer_token(std::string_view authorization) {
  constexpr std::string_view scheme = "bearer";
  const bool bearer = istarts_with(authorization, scheme) && authorization.size() > scheme.size() &&
                      is_space(authorization[scheme.size()]);
  return bearer ? trim(authorization.substr(scheme.size())) : std::string_view{};
}

}  // namespace

Identifier::Identifier(const Config::Identity& config, Fetcher& fetcher, const Identifier* earlier)
    : config_(config), authorities_(config.ca_file.empty() ? "" : read_file(config.ca_file)) {
  if (earlier != nullptr && earlier->authorities_ == authorities_) {
    if (earlier->config_.verify == config.verify) app_ = earlier->app_;
    // Key files are read again on every reload.
    if (earlier->config_.jwt == config.jwt && config.jwt.jwks_file.empty() &&
        config.jwt.secret_file.empty()) {
      jwt_ = earlier->jwt_;
    }
  }
  if (!app_ && config.verify.url) {
    app_ = std::make_shared<AppVerifier>(config.verify, config.verify.url->text, authorities_,
                                         fetcher);
  }
  if (!jwt_ && !config.jwt.issuers.empty())
    jwt_ = std::make_shared<JwtVerifier>(config.jwt, authorities_, fetcher);
}

Identity Identifier::identify(const Policy& policy, const Credentials& credentials, Now now,
                              Inquiry& inquiry) const {
  if (credentials.ambiguous) return {};
  const bool by_header = !credentials.api_key.empty();
  const std::string_view key =
      by_header ? credentials.api_key : bearer_token(credentials.authorization);
  if (!key.empty()) {
    bool ours = false;
    const Principal* principal = policy.principal_for_key(sha256(key), now.wall, ours);
    if (ours) return {principal};
  }
  if (by_header) return ask_application("X-API-Key", key, now, inquiry);
  if (jwt_ && std::ranges::count(key, '.') == 2) {
    Identity identity = jwt_->identify(key, now, inquiry);
    if (identity.principal != nullptr || identity.pending) return identity;
  }
  if (!key.empty()) return ask_application("Authorization: Bearer", key, now, inquiry);
  if (!credentials.authorization.empty())
    return ask_application("Authorization", credentials.authorization, now, inquiry);
  return identify_by_cookie(credentials.cookies, now, inquiry);
}

Identity Identifier::ask_application(std::string_view name, std::string_view value, Now now,
                                     Inquiry& inquiry) const {
  if (!app_ || value.size() > max_credential_bytes || std::ranges::any_of(value, is_control))
    return {};
  thread_local std::string header;
  header.assign(name).append(name.find(':') == std::string_view::npos ? ": " : " ").append(value);
  return app_->identify(header, now.steady, inquiry);
}

// Only the named cookies are sent and hashed, so the others cannot make a session look new.
Identity Identifier::identify_by_cookie(std::string_view cookies, Now now, Inquiry& inquiry) const {
  if (config_.verify.cookies.empty()) return {};
  thread_local std::string named;
  named.clear();
  while (!cookies.empty()) {
    const std::string_view cookie = trim(take_until(cookies, ';'));
    if (std::ranges::count(config_.verify.cookies, trim(cookie.substr(0, cookie.find('=')))) != 0) {
      // Given twice, the application might believe either.
      const std::string_view name = cookie.substr(0, cookie.find('=') + 1);
      for (std::string_view earlier = named; !earlier.empty();) {
        if (trim(take_until(earlier, ';')).starts_with(name)) return {};
      }
      named.append(named.empty() ? "" : "; ").append(cookie);
    }
  }
  return named.empty() ? Identity{} : ask_application("Cookie", named, now, inquiry);
}

void Identifier::maintain(Instant now) const {
  if (jwt_) jwt_->maintain(now);
}

std::vector<std::string> Identifier::problems() const {
  std::vector<std::string> problems{jwt_ ? jwt_->problem() : "", app_ ? app_->problem() : ""};
  std::erase(problems, "");
  return problems;
}

}  // namespace edgelimit
