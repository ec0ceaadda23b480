// The configuration as plain data. settings.cpp names, documents and checks each scalar in it.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "base/address.h"
#include "config/credential_place.h"
#include "config/html_page.h"
#include "config/keys.h"
#include "config/path_pattern.h"
#include "config/redis_url.h"
#include "config/values.h"
#include "limiter/rule.h"

namespace edgelimit {

using FilePath = std::filesystem::path;

enum class AttachMode : std::uint8_t { automatic, native, generic, tc };
constexpr std::array<std::string_view, 4> attach_mode_names{"auto", "native", "generic", "tc"};

enum class ResponseFormat : std::uint8_t { json, problem };
constexpr std::array<std::string_view, 2> response_format_names{"json", "problem"};

enum class Scope : std::uint8_t { node, fleet };
constexpr std::array<std::string_view, 2> scope_names{"node", "fleet"};

// What a fleet rule does while Redis is out of reach.
enum class OnFailure : std::uint8_t { share, closed };
constexpr std::array<std::string_view, 2> on_failure_names{"share", "closed"};

enum class Origin : std::uint8_t { by_default, file, environment, flag, run_time };
constexpr std::array<std::string_view, 5> origin_names{"default", "file", "environment", "flag",
                                                       "run-time"};

template <class Enum, std::size_t Size>
constexpr std::string_view name_of(Enum value, const std::array<std::string_view, Size>& names) {
  return names.at(static_cast<std::size_t>(value));
}

struct Certificate {
  FilePath cert;
  FilePath key;
};

struct MutualTls {
  FilePath cert;
  FilePath key;
  FilePath client_ca;
};

struct Route {
  Name name;
  std::vector<PathPattern> paths;
  std::vector<std::string> methods;  // none means all
  std::uint32_t cost = 1;
  std::string where;  // file and line
};

// A header or a query parameter, and patterns of which its value must fit one.
struct FieldCondition {
  std::string name;  // a header's is in lower case
  std::vector<std::string> patterns;

  bool operator==(const FieldCondition&) const = default;
};

// A request must fit every part that is not empty.
struct Match {
  std::vector<std::size_t> routes;
  std::vector<PathPattern> paths;
  std::vector<std::string> methods;
  std::vector<std::string> hosts;
  std::vector<std::string> tiers;
  std::optional<bool> authenticated;
  std::vector<FieldCondition> headers{};
  std::vector<FieldCondition> query{};
  std::vector<Network> networks{};

  bool operator==(const Match&) const = default;
};

constexpr std::array<std::string_view, 3> built_in_rule_names{
    "default-authenticated", "default-unauthenticated", "default-preflight"};

// What a rule's 429 says. Where one is empty, the usual is said.
struct Refusal {
  std::string code;
  std::string message;

  bool operator==(const Refusal&) const = default;
};

struct RuleSpec {
  Rule rule;
  Match match;
  std::string where;
  std::optional<Match> unless{};
  Refusal refusal{};
  // Of its match and its routes, the paths that have a {NAME} which its key names.
  std::vector<PathPattern> named_paths{};
};

// Another default limit for one principal or one tier.
struct Override {
  std::string principal;
  std::string tier;
  std::uint32_t per_minute = 0;

  bool operator==(const Override&) const = default;
};

struct Tier {
  std::string name;
  std::uint32_t weight = 1;  // of its tenants' shares of an overloaded upstream
};

enum class Exempted : std::uint8_t { principal, network, route };
constexpr std::array<std::string_view, 3> exempted_names{"principal", "network", "route"};

struct Exemption {
  Exempted by = Exempted::principal;
  std::string target;  // the principal, network or route
  std::string reason;
  WallTime expires = WallTime::max();

  bool operator==(const Exemption&) const = default;
};

// Whether a host, or every host of a pattern, fits `pattern`, which may start with "*.".
inline bool fits_host(std::string_view pattern, std::string_view host) {
  return pattern.starts_with('*') ? host.ends_with(pattern.substr(1)) : host == pattern;
}

struct HealthCheck {
  std::string path;
  Nanos every = 5s;

  bool operator==(const HealthCheck&) const = default;
};

constexpr std::size_t max_pools = 256;
constexpr std::size_t max_pool_servers = 256;
constexpr std::string_view default_pool_name = "default";  // of shim.upstream

// Servers that do the same work, and the requests that go to them.
struct PoolSpec {
  std::string name;
  std::vector<std::string> hosts;  // none means all
  std::vector<PathPattern> paths;  // none means all
  std::vector<Url> servers;
  std::string host_header;  // empty for the client's
  std::string server_name;  // empty for the one in each server's URL
  std::optional<HealthCheck> health;
  std::uint32_t max_concurrency = 0;  // 0 for no ceiling
  std::string where;

  // For messages.
  std::string description() const {
    return name == default_pool_name ? "the upstream" : "the upstream " + name;
  }
  // `host` is in lower case and has no port.
  bool takes_host(std::string_view host) const {
    return hosts.empty() || std::ranges::any_of(hosts, [&](std::string_view pattern) {
             return fits_host(pattern, host);
           });
  }
};

struct Config {
  struct Daemon {
    FilePath state_dir = "state";
    Endpoint control = Endpoint::parse("unix:control.sock");
    MutualTls control_tls;
    std::optional<Endpoint> metrics;
    FilePath access_log;
    std::uint32_t workers = 0;
    std::string user = "nobody";
    Nanos stop_delay{};
  } daemon;

  struct Shim {
    std::vector<Endpoint> listen;
    std::vector<Url> upstream;
    std::vector<PoolSpec> pools;  // each [[upstream]], and then one made of `upstream`
    FilePath upstream_ca;
    bool upstream_verify = true;
    bool redirect_to_https = false;
    bool proxy_protocol = false;
    struct Tls {
      std::vector<Endpoint> listen;
      FilePath cert;
      FilePath key;
      std::vector<Certificate> certificates;
      FilePath client_ca;
      bool require_client_cert = false;
    } tls;
    Nanos head_timeout = 10s;
    Nanos idle_timeout = 75s;
    Nanos body_timeout = 30s;
    Nanos send_timeout = 30s;
    Nanos connect_timeout = 5s;
    Nanos upstream_timeout = 2min;
    Nanos stream_timeout = 1h;
    Nanos drain_timeout = 30s;
    std::uint32_t max_connections_per_source = 8192;
  } shim;

  struct Hook {
    std::vector<Endpoint> listen;
    std::vector<Endpoint> grpc_listen;
    std::vector<Network> allow;
    MutualTls tls;

    bool listens() const { return !listen.empty() || !grpc_listen.empty(); }
  } hook;

  struct Kernel {
    std::vector<std::string> interfaces;
    AttachMode mode = AttachMode::automatic;
    std::vector<std::uint16_t> ports;
    std::vector<std::uint16_t> udp_ports;
    std::uint32_t block_after = 1000;
    std::uint32_t connections_per_second = 250;
    std::uint32_t packets_per_second = 0;
    Nanos known_for = 24h;
    bool syn_cookies = true;
  } kernel;

  struct Clients {
    std::vector<Network> trusted_proxies;
    std::string address_header = "X-Forwarded-For";
    std::vector<Network> allow;
    std::vector<Network> deny;
    std::uint32_t ipv4_prefix = 32;
    std::uint32_t ipv6_prefix = 64;
  } clients;

  struct Limits {
    bool enabled = true;
    std::uint32_t authenticated_per_minute = 300;
    std::uint32_t unauthenticated_per_minute = 30;
    bool dry_run = false;
    Scope scope = Scope::node;
    OnFailure on_failure = OnFailure::share;
    std::vector<PathPattern> paths{PathPattern::parse("/api")};
    std::vector<PathPattern> exempt_paths{PathPattern::parse("/api/v*/health")};
    std::vector<std::string> hosts;
    std::uint32_t slow_after = 100;
    std::uint32_t max_held = 4096;
    std::uint32_t max_delayed = 4096;
    std::uint32_t max_body_bytes = 64 << 10;
    std::uint32_t max_sources = 1 << 20;
    std::uint32_t max_principals = 1 << 18;
    std::uint32_t max_rule_counters = 1 << 18;
  } limits;

  struct Overload {
    bool enabled = true;
    Nanos max_wait = 1s;
  } overload;

  struct Responses {
    ResponseFormat format = ResponseFormat::json;
    FilePath html_file;
    std::shared_ptr<const HtmlPage> html;  // what that file holds
    std::vector<std::string> cors_origins;
    bool anonymous_headers = false;
    bool ietf_headers = false;
    std::string usage_path;
  } responses;

  struct Identity {
    FilePath keys_file;
    std::vector<CredentialPlace> api_key_from;
    FilePath ca_file;
    struct Verify {
      std::optional<Url> url;
      std::vector<std::string> cookies;
      std::string principal_header;
      std::vector<std::string> principal_fields{"sub",     "id",        "userId",
                                                "user_id", "principal", "metaverseObjectId"};
      std::string tenant_field = "tenant";
      std::string tier_field = "tier";
      Nanos cache = 30s;
      Nanos grace = 10min;
      Nanos timeout = 2s;
      std::uint32_t per_minute = 60;
      std::vector<std::string> kept_claims;  // those that the rules' keys name

      bool operator==(const Verify&) const = default;
    } verify;
    struct Jwt {
      std::vector<std::string> issuers;
      std::vector<std::string> audience;
      std::optional<Url> jwks_url;
      FilePath jwks_file;
      FilePath secret_file;
      std::string principal_claim = "sub";
      std::string tenant_claim = "tenant";
      std::string tier_claim = "tier";
      Nanos leeway = 0s;
      Nanos refresh = 5min;
      std::vector<std::string> kept_claims;  // those that the rules' keys name

      bool operator==(const Jwt&) const = default;
    } jwt;
  } identity;

  struct Fleet {
    std::vector<RedisUrl> redis;
    std::string sentinel_master;
    FilePath password_file;
    FilePath secret_file;
    FilePath ca_file;
    std::string server_name;
    FilePath cert;
    FilePath key;
    std::string name = "edgelimit";
    std::string node;
    Nanos timeout = 10ms;
    std::uint32_t max_keys = 1 << 22;
  } fleet;

  std::vector<Route> routes;
  std::vector<RuleSpec> rules;
  std::vector<Tier> tiers;
  std::vector<Override> overrides;
  std::vector<Exemption> exemptions;
  std::shared_ptr<const KeyDirectory> keys = std::make_shared<KeyDirectory>();

  // For each setting that is not at its default: what set it, and where.
  struct Provenance {
    Origin origin = Origin::by_default;
    std::string where;
  };
  std::map<std::string, Provenance, std::less<>> provenance;
};

}  // namespace edgelimit
