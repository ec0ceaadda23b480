#include "identity/jwt_verifier.h"

#include <spdlog/spdlog.h>

#include "base/error.h"
#include "base/file.h"
#include "identity/claims.h"

namespace edgelimit {
namespace {

// The least time between fetches that unknown key ids or failures cause.
constexpr Nanos fetch_pause = 5s;
constexpr Nanos fetch_timeout = 2s;
constexpr std::size_t max_waiting = 4096;

// `otherwise` if the claim is absent, nothing if it is not a number.
std::optional<WallTime> time_claim(const boost::json::object& claims, std::string_view name,
                                   std::optional<WallTime> otherwise) {
  const boost::json::value* value = claims.if_contains(name);
  if (value == nullptr) return otherwise;
  if (!value->is_number()) return std::nullopt;
  constexpr double year_2200 = 7.26e9;
  const std::chrono::duration<double> seconds{
      std::clamp(value->to_number<double>(), 0.0, year_2200)};
  return WallTime{std::chrono::duration_cast<Nanos>(seconds)};
}

bool has_audience(const boost::json::object& claims, const std::vector<std::string>& accepted) {
  const auto is_accepted = [&](const boost::json::value& value) {
    return value.is_string() &&
           std::ranges::count(accepted, std::string_view(value.get_string())) != 0;
  };
  const boost::json::value* audience = claims.if_contains("aud");
  return audience != nullptr &&
         (audience->is_array() ? std::ranges::any_of(audience->get_array(), is_accepted)
                               : is_accepted(*audience));
}

}  // namespace

JwtVerifier::JwtVerifier(Config::Identity::Jwt config, std::string authorities, Fetcher& fetcher)
    : config_(std::move(config)), authorities_(std::move(authorities)), fetcher_(fetcher) {
  for (const FilePath* file : {&config_.jwks_file, &config_.secret_file}) {
    if (file->empty()) continue;
    const std::string text = read_file(*file);
    try {
      if (file == &config_.jwks_file) {
        local_keys_.add_set(text, true);
      } else {
        local_keys_.add_secret(trim(text));
      }
    } catch (const Error& error) {
      throw Error("{}: {}", file->string(), error.what());
    }
  }
  keys_.publish(std::make_shared<SigningKeys>(local_keys_));
}

bool JwtVerifier::fetches_keys() const {
  return config_.jwks_url || (config_.jwks_file.empty() && config_.secret_file.empty());
}

Identity JwtVerifier::identify(std::string_view token, Now now, Inquiry& inquiry) {
  const Digest digest = keyed_sha256(cache_key_, token);
  const std::uint64_t key_set = key_set_.load();
  std::optional<Verified> verified = cache_.find(digest);
  if (!verified || verified->key_set != key_set) {
    std::string payload;
    const SigningKeys::Result result = keys_.get()->verify(token, payload);
    if (result != SigningKeys::Result::verified) {
      return {.pending =
                  result == SigningKeys::Result::unknown_key && wait_for_keys(now.steady, inquiry)};
    }
    verified = read_claims(payload);
    verified->key_set = key_set;
    cache_.assign(digest, *verified);
  }
  const bool current = verified->not_before <= now.wall + config_.leeway &&
                       now.wall < verified->expires + config_.leeway;
  return current ? Identity::of(std::move(verified->principal)) : Identity{};
}

JwtVerifier::Verified JwtVerifier::read_claims(std::string_view payload) const {
  const auto claims = parse_object(payload);
  if (!claims || claim(*claims, "iss") != config_.issuers.front() ||
      !has_audience(*claims, config_.audience))
    return {};
  const auto not_before = time_claim(*claims, "nbf", WallTime{});
  const auto expires = time_claim(*claims, "exp", std::nullopt);
  if (!not_before || !expires) return {};
  return {make_principal(jwt_prefix, claim(*claims, config_.principal_claim),
                         claim(*claims, config_.tenant_claim), claim(*claims, config_.tier_claim)),
          *not_before, *expires};
}

bool JwtVerifier::wait_for_keys(Instant now, Inquiry& inquiry) {
  if (!fetches_keys() || !inquiry.may_wait()) return false;
  const std::scoped_lock lock(mutex_);
  if (!fetching_ && now >= next_early_fetch_) {
    next_early_fetch_ = now + fetch_pause;
    start_fetch();
  }
  if (!fetching_ || waiting_.size() == max_waiting) return false;
  waiting_.push_back(inquiry.waker());
  return true;
}

void JwtVerifier::maintain(Instant now) {
  const std::scoped_lock lock(mutex_);
  if (fetches_keys() && !fetching_ && now >= next_fetch_) start_fetch();
}

std::string JwtVerifier::problem() {
  const std::scoped_lock lock(mutex_);
  return problem_;
}

void JwtVerifier::start_fetch() {
  fetching_ = true;
  if (config_.jwks_url) {
    fetch(config_.jwks_url->text, &JwtVerifier::use_keys);
  } else {
    const std::string_view slash = config_.issuers.front().ends_with('/') ? "" : "/";
    fetch(fmt::format("{}{}.well-known/openid-configuration", config_.issuers.front(), slash),
          &JwtVerifier::use_discovery);
  }
}

void JwtVerifier::fetch(const std::string& url, void (JwtVerifier::*use)(const std::string&)) {
  fetcher_.fetch({url, {"Accept: application/json"}, fetch_timeout, authorities_},
                 [self = shared_from_this(), url, use](const Fetcher::Reply& reply) {
                   try {
                     if (reply.status == 0) throw Error("{}", reply.error);
                     if (reply.status != 200) throw Error("it answered {}", reply.status);
                     ((*self).*use)(reply.body);
                   } catch (const Error& error) {
                     std::string_view shown = url;
                     self->end_fetch(fmt::format("cannot get JWT keys from {}: {}",
                                                 printable(take_until(shown, '?')), error.what()));
                   }
                 });
}

void JwtVerifier::use_discovery(const std::string& body) {
  const auto document = parse_object(body);
  if (!document || claim(*document, "issuer") != config_.issuers.front())
    throw Error("it names another issuer, or none");
  const Url url = Url::parse(claim(*document, "jwks_uri"));
  if (config_.issuers.front().starts_with("https:") && !url.tls)
    throw Error("its jwks_uri is not https");
  fetch(url.text, &JwtVerifier::use_keys);
}

void JwtVerifier::use_keys(const std::string& body) {
  auto keys = std::make_shared<SigningKeys>(local_keys_);
  keys->add_set(body, false);
  keys_.publish(std::move(keys));
  key_set_.store(fingerprint(body));
  end_fetch({});
}

void JwtVerifier::end_fetch(std::string problem) {
  std::vector<std::function<void()>> waiting;
  {
    const std::scoped_lock lock(mutex_);
    if (!problem.empty() && problem != problem_) spdlog::warn("{}", problem);
    problem_ = std::move(problem);
    fetching_ = false;
    next_fetch_ = Now::read().steady +
                  (problem_.empty() ? config_.refresh : std::min(config_.refresh, fetch_pause));
    waiting.swap(waiting_);
  }
  for (const auto& wake : waiting) wake();
}

}  // namespace edgelimit
