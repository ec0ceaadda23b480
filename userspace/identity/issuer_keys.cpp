#include "identity/issuer_keys.h"

#include <spdlog/spdlog.h>

#include "base/error.h"
#include "base/file.h"
#include "identity/claims.h"

namespace edgelimit {
namespace {

// The least time between fetches that unknown key ids or failures cause.
constexpr Nanos fetch_pause = 5s;
constexpr Nanos fetch_timeout = 2s;
// Only one fetch runs at a time, so every request waits for the same thing.
constexpr Digest the_fetch{};

}  // namespace

IssuerKeys::IssuerKeys(Config::Identity::Jwt config, std::string issuer, std::string authorities,
                       Fetcher& fetcher)
    : config_(std::move(config)),
      issuer_(std::move(issuer)),
      authorities_(std::move(authorities)),
      fetcher_(fetcher) {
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

IssuerKeys::Wait IssuerKeys::wait_for_newer(std::uint64_t version, Instant now,
                                            Requester& requester) {
  if (!are_fetched() || !requester.may_wait()) return Wait::no_fetch;
  WaitingRequests::Wakeups wakeups;
  const std::scoped_lock lock(mutex_);
  if (version != version_.load()) return Wait::already_changed;
  if (!fetching_ && now >= next_early_fetch_) {
    next_early_fetch_ = now + fetch_pause;
    start_fetch();
  }
  if (!fetching_) return Wait::no_fetch;
  if (waiting_.add(the_fetch, requester.source(), requester.waker(), wakeups)) return Wait::waiting;
  turned_away_.add(requester.source(), now);
  return Wait::no_fetch;
}

void IssuerKeys::maintain(Instant now) {
  const std::scoped_lock lock(mutex_);
  if (are_fetched() && !fetching_ && now >= next_fetch_) start_fetch();
}

std::vector<std::string> IssuerKeys::problems() {
  const std::scoped_lock lock(mutex_);
  std::vector<std::string> problems;
  if (!failure_.empty()) problems.push_back(failure_);
  if (const std::string summary = turned_away_.summary(Now::read().steady); !summary.empty())
    problems.push_back("too many requests wait for JWT keys, so some go unchecked: " + summary);
  return problems;
}

void IssuerKeys::start_fetch() {
  if (config_.jwks_url) {
    fetch(config_.jwks_url->text, &IssuerKeys::use_keys);
  } else {
    const std::string_view slash = issuer_.ends_with('/') ? "" : "/";
    fetch(fmt::format("{}{}.well-known/openid-configuration", issuer_, slash),
          &IssuerKeys::use_discovery);
  }
  fetching_ = true;
}

void IssuerKeys::fetch(const std::string& url, void (IssuerKeys::*use)(const std::string&)) {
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

void IssuerKeys::use_discovery(const std::string& body) {
  const auto document = parse_object(body);
  if (!document || claim(*document, "issuer") != issuer_)
    throw Error("it names another issuer, or none");
  const Url url = Url::parse(claim(*document, "jwks_uri"));
  if (issuer_.starts_with("https:") && !url.tls) throw Error("its jwks_uri is not https");
  fetch(url.text, &IssuerKeys::use_keys);
}

void IssuerKeys::use_keys(const std::string& body) {
  auto keys = std::make_shared<SigningKeys>(local_keys_);
  keys->add_set(body, false);
  keys_.publish(std::move(keys));
  version_.store(fingerprint(body));
  end_fetch({});
}

void IssuerKeys::end_fetch(std::string failure) {
  WaitingRequests::Wakeups wakeups;
  const std::scoped_lock lock(mutex_);
  if (!failure.empty() && failure != failure_) spdlog::warn("{}", failure);
  failure_ = std::move(failure);
  fetching_ = false;
  next_fetch_ = Now::read().steady +
                (failure_.empty() ? config_.refresh : std::min(config_.refresh, fetch_pause));
  waiting_.release(the_fetch, wakeups);
}

}  // namespace edgelimit
