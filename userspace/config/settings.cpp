#include "config/settings.h"

#include <net/if.h>

#include "base/error.h"
#include "config/redis_url.h"
#include "config/setting_access.h"
#include "config/usage_reader.h"

// NOLINTBEGIN(bugprone-macro-parentheses): `member` is a path of member names
#define FIELD(member)                                               \
  access::Field<decltype(Config{}.member)> {                        \
    [](Config& config) -> auto& { return config.member; },          \
        [](const Config& config) -> auto& { return config.member; } \
  }
// NOLINTEND(bugprone-macro-parentheses)

namespace edgelimit {
namespace {

using access::to;
using enum Setting::Changes;

auto count(std::uint32_t least, std::uint32_t most) {
  return [=](std::string_view text) {
    return static_cast<std::uint32_t>(parse_count(text, least, most));
  };
}

auto duration(Nanos least, Nanos most) {
  return [=](std::string_view text) { return parse_duration(text, least, most); };
}

template <class Enum>
auto choice(std::span<const std::string_view> names) {
  return [=](std::string_view text) { return static_cast<Enum>(parse_choice(text, names)); };
}

std::uint16_t port(std::string_view text) {
  return static_cast<std::uint16_t>(parse_count(text, 1, 65535));
}

std::string trimmed(std::string_view text) {
  return std::string(trim(text));
}

FilePath file(std::string_view text) {
  if (trim(text).empty()) throw Error("the path is empty; name one, or leave the key out");
  return trim(text);
}

Endpoint tcp_endpoint(std::string_view text) {
  Endpoint endpoint = Endpoint::parse(text);
  if (endpoint.is_unix())
    throw Error("a unix socket cannot be used here; give an address and port");
  return endpoint;
}

std::string interface(std::string_view text) {
  text = trim(text);
  if (text.empty() || text.size() >= IFNAMSIZ || text.find_first_of("/ ") != std::string::npos) {
    throw Error(R"({} is not an interface name; "ip link" lists them)", quote(text));
  }
  return std::string(text);
}

std::string origin(std::string_view text) {
  if (trim(text) == "*") return "*";
  const Url url = Url::parse(text);
  if (url.has_path)
    throw Error(R"({} is not an origin; write it like "https://app.example")", quote(text));
  const bool usual_port = url.port == (url.tls ? 443 : 80);
  std::string authority = lowered(url.authority);
  if (usual_port && authority.ends_with(fmt::format(":{}", url.port))) {
    authority.erase(authority.rfind(':'));
  }
  return (url.tls ? "https://" : "http://") + authority;
}

std::string token(std::string_view text) {
  text = trim(text);
  if (text.empty() || std::ranges::any_of(text, [](char c) {
        return is_control(c) || std::string_view(" ,:;={}").find(c) != std::string_view::npos;
      })) {
    throw Error("{} is not a valid name; use letters, digits, dots, dashes and underscores",
                quote(text));
  }
  return std::string(text);
}

std::vector<Setting> declare() {
  const auto timeout = duration(100ms, 7 * 24h);
  const auto slots = count(64, 1 << 26);
  const auto permits = count(1, max_permits);
  // clang-format off
  return {
    {"daemon.state_dir", to(FIELD(daemon.state_dir), file), on_restart,
     "Folder for counters and run-time changes."},
    {"daemon.control", to(FIELD(daemon.control), Endpoint::parse), on_restart,
     "Where `edgelimitctl` connects: `unix:PATH`, or an address and port with `control_tls`."},
    {"daemon.control_tls.cert", to(FIELD(daemon.control_tls.cert), file), on_restart,
     "Certificate chain for control over TCP."},
    {"daemon.control_tls.key", to(FIELD(daemon.control_tls.key), file), on_restart,
     "Its private key."},
    {"daemon.control_tls.client_ca", to(FIELD(daemon.control_tls.client_ca), file), on_restart,
     "The CA whose certificates may control the daemon."},
    {"daemon.metrics", to(FIELD(daemon.metrics), tcp_endpoint), on_restart,
     "Address and port for `/metrics`, `/livez` and `/readyz`."},
    {"daemon.access_log", to(FIELD(daemon.access_log), file), on_reload,
     "File for the JSON access log."},
    {"daemon.workers", to(FIELD(daemon.workers), count(1, 1024)), on_restart,
     "Threads that serve requests, up to 1,024. Unset (0) is one per CPU."},
    {"daemon.user", to(FIELD(daemon.user), token), on_restart,
     "If started as root, the user of the child process, which does all but the privileged work."},
    {"daemon.stop_delay", to(FIELD(daemon.stop_delay), duration(0s, 10min)), on_reload,
     "Time after SIGTERM for which it still takes new connections while `/readyz` fails, so that a balancer can notice."},

    {"shim.listen", to(FIELD(shim.listen), tcp_endpoint), on_restart,
     "Plain HTTP listeners. With an upstream and no listener at all: port 8080 of every address."},
    {"shim.upstream", to(FIELD(shim.upstream), Url::parse_server), on_reload,
     "The [servers](upstreams.md) for every request that no `[[upstream]]` takes."},
    {"shim.upstream_ca", to(FIELD(shim.upstream_ca), file), on_reload,
     "CA file for `https` upstreams, in place of the system's."},
    {"shim.upstream_verify", to(FIELD(shim.upstream_verify), parse_boolean), on_reload,
     "Check the certificates of `https` upstreams."},
    {"shim.redirect_to_https", to(FIELD(shim.redirect_to_https), parse_boolean), on_reload,
     "Answer plain requests with 308, but for ACME's challenges."},
    {"shim.proxy_protocol", to(FIELD(shim.proxy_protocol), parse_boolean), on_reload,
     "Trusted proxies must start each connection with a PROXY header. If false, none is looked for."},
    {"shim.tls.listen", to(FIELD(shim.tls.listen), tcp_endpoint), on_restart,
     "TLS listeners, for HTTP/1.1 and HTTP/2."},
    {"shim.tls.cert", to(FIELD(shim.tls.cert), file), on_reload,
     "The default certificate chain. `shim.tls.certificates` adds more, chosen by SNI."},
    {"shim.tls.key", to(FIELD(shim.tls.key), file), on_reload,
     "Its private key."},
    {"shim.tls.client_ca", to(FIELD(shim.tls.client_ca), file), on_reload,
     "Client certificates from this CA become principals."},
    {"shim.tls.require_client_cert", to(FIELD(shim.tls.require_client_cert), parse_boolean), on_reload,
     "Refuse the handshake of a client that has none."},
    {"shim.head_timeout", to(FIELD(shim.head_timeout), timeout), on_reload,
     "Time for a client to finish the handshake and a request's head."},
    {"shim.idle_timeout", to(FIELD(shim.idle_timeout), timeout), on_reload,
     "Time that a connection may rest between requests."},
    {"shim.body_timeout", to(FIELD(shim.body_timeout), timeout), on_reload,
     "Time for a client to send each KiB of a body."},
    {"shim.send_timeout", to(FIELD(shim.send_timeout), timeout), on_reload,
     "Time that a client may leave an answer unread."},
    {"shim.connect_timeout", to(FIELD(shim.connect_timeout), timeout), on_reload,
     "Time to connect to one upstream before the next is tried."},
    {"shim.upstream_timeout", to(FIELD(shim.upstream_timeout), timeout), on_reload,
     "Time for the upstream to begin its answer, after which the client gets 504."},
    {"shim.stream_timeout", to(FIELD(shim.stream_timeout), timeout), on_reload,
     "Time that a response body or a WebSocket may stay silent."},
    {"shim.drain_timeout", to(FIELD(shim.drain_timeout), timeout), on_reload,
     "Time that requests in progress get after SIGTERM. After a restart, how long the old process waits for an idle client."},
    {"shim.max_connections_per_source", to(FIELD(shim.max_connections_per_source), count(0, 10'000'000)), at_run_time,
     "Connections, HTTP/2 streams and proxied requests of one source; 16 times as many for a principal or if it is known. 0 is no limit."},

    {"hook.listen", to(FIELD(hook.listen), Endpoint::parse), on_restart,
     "Where proxies ask over HTTP: addresses and ports, or `unix:PATH`."},
    {"hook.grpc_listen", to(FIELD(hook.grpc_listen), Endpoint::parse), on_restart,
     "Where Envoy and applications ask over gRPC."},
    {"hook.allow", to(FIELD(hook.allow), Network::parse), on_reload,
     "Networks that may ask, besides loopback and unix callers."},
    {"hook.tls.cert", to(FIELD(hook.tls.cert), file), on_restart,
     "Certificate chain that puts the hooks' TCP listeners behind mutual TLS."},
    {"hook.tls.key", to(FIELD(hook.tls.key), file), on_restart,
     "Its private key."},
    {"hook.tls.client_ca", to(FIELD(hook.tls.client_ca), file), on_restart,
     "The CA whose certificates may ask, from any address."},

    {"kernel.interfaces", to(FIELD(kernel.interfaces), interface), on_reload,
     "Interfaces to guard. With none, the daemon needs no privilege."},
    {"kernel.mode", to(FIELD(kernel.mode), choice<AttachMode>(attach_mode_names)), on_reload,
     "`auto` (native XDP, else TC), `native`, `generic` or `tc`."},
    {"kernel.ports", to(FIELD(kernel.ports), port), on_reload,
     "TCP ports to guard besides the shim's, such as a front proxy's."},
    {"kernel.udp_ports", to(FIELD(kernel.udp_ports), port), on_reload,
     "UDP ports to guard."},
    {"kernel.block_after", to(FIELD(kernel.block_after), count(0, max_permits)), at_run_time,
     "Strikes in a source's minute that earn a block. 0 is never."},
    {"kernel.connections_per_second", to(FIELD(kernel.connections_per_second), count(0, 40'000'000)), at_run_time,
     "SYNs a second from one source; 100 times as many if it is known. 0 is no ceiling."},
    {"kernel.packets_per_second", to(FIELD(kernel.packets_per_second), count(0, 40'000'000)), at_run_time,
     "The same for packets to `udp_ports`."},
    {"kernel.known_for", to(FIELD(kernel.known_for), duration(0s, 365 * 24h)), at_run_time,
     "How long an admitted, authenticated request keeps its source known."},
    {"kernel.syn_cookies", to(FIELD(kernel.syn_cookies), parse_boolean), at_run_time,
     "Under a flood, answer SYNs from XDP and drop segments that have no connection."},

    {"clients.trusted_proxies", to(FIELD(clients.trusted_proxies), Network::parse), on_reload,
     "Peers that are believed when they name a client. `JIM_TRUSTED_PROXIES` adds to it."},
    {"clients.address_header", to(FIELD(clients.address_header), token), on_reload,
     "The header in which they name it, such as `X-Real-IP`, `CF-Connecting-IP` or `Forwarded`."},
    {"clients.allow", to(FIELD(clients.allow), Network::parse), on_reload,
     "Networks that are never counted or dropped."},
    {"clients.deny", to(FIELD(clients.deny), Network::parse), on_reload,
     "Networks that are always dropped."},
    {"clients.ipv4_prefix", to(FIELD(clients.ipv4_prefix), count(8, 32)), on_reload,
     "Bits of an IPv4 address that make a source, 8 to 32."},
    {"clients.ipv6_prefix", to(FIELD(clients.ipv6_prefix), count(16, 64)), on_reload,
     "Bits of an IPv6 address that make a source, 16 to 64."},

    {"limits.enabled", to(FIELD(limits.enabled), parse_boolean), at_run_time,
     "If false, nothing is refused, held or dropped but for the deny list.",
     "Security.RateLimiting.Enabled"},
    {"limits.authenticated_per_minute", to(FIELD(limits.authenticated_per_minute), permits), at_run_time,
     "Requests of one principal in any 60 s.",
     "Security.RateLimiting.AuthenticatedRequestsPerMinute"},
    {"limits.unauthenticated_per_minute", to(FIELD(limits.unauthenticated_per_minute), permits), at_run_time,
     "Anonymous requests of one source in a fixed minute.",
     "Security.RateLimiting.UnauthenticatedRequestsPerMinute"},
    {"limits.dry_run", to(FIELD(limits.dry_run), parse_boolean), at_run_time,
     "Count and report everything, in the kernel too, and enforce nothing."},
    {"limits.scope", to(FIELD(limits.scope), choice<Scope>(scope_names)), on_reload,
     "`fleet` makes the two default limits hold across all nodes."},
    {"limits.on_failure", to(FIELD(limits.on_failure), choice<OnFailure>(on_failure_names)), on_reload,
     "What they then do without Redis: enforce this node's `share`, or answer 503 (`closed`)."},
    {"limits.paths", to(FIELD(limits.paths), PathPattern::parse), on_reload,
     "Path prefixes under the default policy. `[]` turns it off."},
    {"limits.exempt_paths", to(FIELD(limits.exempt_paths), PathPattern::parse), on_reload,
     "Path prefixes that skip every rule."},
    {"limits.hosts", to(FIELD(limits.hosts), parse_host_pattern), on_reload,
     "Your sites, the default one first: a host that is named nowhere falls under its rules. Each gets counters of its own in rules keyed by host."},
    {"limits.slow_after", to(FIELD(limits.slow_after), count(0, max_permits)), at_run_time,
     "Refusals of one client in a minute after which each 429 is held 1 s. 0 is never."},
    {"limits.max_held", to(FIELD(limits.max_held), count(0, 1'000'000)), at_run_time,
     "429s held at once. Further ones are sent at once, and their connections closed."},
    {"limits.max_delayed", to(FIELD(limits.max_delayed), count(0, 1'000'000)), at_run_time,
     "Requests that wait at once, for a leaky rule or for attempts in progress. Further ones get 503."},
    {"limits.max_body_bytes", to(FIELD(limits.max_body_bytes), count(1 << 10, 4 << 20)), on_reload,
     "The largest body that is read for a [`body:` key](keys.md#bodies), 1,024 to 4,194,304. A larger one gets 413."},
    {"limits.max_sources", to(FIELD(limits.max_sources), slots), on_restart,
     "Size of the source table, 64 to 67,108,864."},
    {"limits.max_principals", to(FIELD(limits.max_principals), slots), on_restart,
     "Size of the principal table, in the same range."},
    {"limits.max_rule_counters", to(FIELD(limits.max_rule_counters), slots), on_restart,
     "Size of each of the tables for rules, quotas by source, bans and requests in progress, in "
     "the same range."},

    {"overload.enabled", to(FIELD(overload.enabled), parse_boolean), at_run_time,
     "Learn the upstream's capacity, and [share it fairly](overload.md) when it is overloaded."},
    {"overload.max_wait", to(FIELD(overload.max_wait), duration(10ms, 1min)), at_run_time,
     "The longest that a request then waits for a place, 10ms to 1m. After that it gets 503."},

    {"responses.format", to(FIELD(responses.format), choice<ResponseFormat>(response_format_names)), on_reload,
     "Body of our own answers: `json`, or `problem` for RFC 9457."},
    {"responses.html_file", to(FIELD(responses.html_file), file), on_reload,
     "A [page](rules.md#what-a-refusal-says) that browsers get in place of that body."},
    {"responses.cors_origins", to(FIELD(responses.cors_origins), origin), on_reload,
     "Origins whose pages may read our refusals; `*` is any, without credentials."},
    {"responses.anonymous_headers", to(FIELD(responses.anonymous_headers), parse_boolean), on_reload,
     "Send the rate limit headers to anonymous clients too."},
    {"responses.usage_path", to(FIELD(responses.usage_path), parse_usage_path), on_reload,
     "Where a principal reads its own limits and usage, such as `/api/usage`. Off if empty."},
    {"responses.ietf_headers", to(FIELD(responses.ietf_headers), parse_boolean), on_reload,
     "Also send `RateLimit` and `RateLimit-Policy`."},

    {"identity.keys_file", to(FIELD(identity.keys_file), file), on_reload,
     "A file of further `[[key]]` tables."},
    {"identity.api_key_from", to(FIELD(identity.api_key_from), CredentialPlace::parse), on_reload,
     "[Further places](identity.md#api-keys) for keys and tokens: `header:NAME`, `query:NAME`, `scheme:NAME` or `basic`."},
    {"identity.ca_file", to(FIELD(identity.ca_file), file), on_reload,
     "CA file for the verify and JWKS URLs, in place of the system's."},
    {"identity.verify_url", to(FIELD(identity.verify.url), Url::parse), on_reload,
     "The application's URL that says who owns a credential."},
    {"identity.verify_cookies", to(FIELD(identity.verify.cookies), token), on_reload,
     "Cookies that count as credentials."},
    {"identity.verify_principal_header", to(FIELD(identity.verify.principal_header), token), on_reload,
     "The reply's header that names the principal, in place of a JSON field."},
    {"identity.verify_principal_fields", to(FIELD(identity.verify.principal_fields), parse_name), on_reload,
     "JSON fields that name the principal; the first present is used. With none, each credential is its own."},
    {"identity.verify_tenant_field", to(FIELD(identity.verify.tenant_field), trimmed), on_reload,
     "JSON field for the tenant."},
    {"identity.verify_tier_field", to(FIELD(identity.verify.tier_field), trimmed), on_reload,
     "JSON field for the tier."},
    {"identity.verify_cache", to(FIELD(identity.verify.cache), duration(100ms, 24h)), on_reload,
     "How long a reply is remembered."},
    {"identity.verify_grace", to(FIELD(identity.verify.grace), duration(0s, 24h)), on_reload,
     "How much longer a verified credential works while the URL is down."},
    {"identity.verify_timeout", to(FIELD(identity.verify.timeout), duration(10ms, 1min)), on_reload,
     "Time for one check."},
    {"identity.verify_per_minute", to(FIELD(identity.verify.per_minute), count(1, 1'000'000)), on_reload,
     "Failed checks that one source may cause, at once and then a minute."},
    {"identity.jwt.issuer", to(FIELD(identity.jwt.issuers), trimmed), on_reload,
     "`iss` must be one of these. With no keys named, each one's are found by OIDC discovery."},
    {"identity.jwt.audience", to(FIELD(identity.jwt.audience), parse_name), on_reload,
     "`aud`, or `client_id` in a token without it, must hold one of these."},
    {"identity.jwt.jwks_url", to(FIELD(identity.jwt.jwks_url), Url::parse), on_reload,
     "URL of the public keys, for every issuer."},
    {"identity.jwt.jwks_file", to(FIELD(identity.jwt.jwks_file), file), on_reload,
     "A file of them instead."},
    {"identity.jwt.secret_file", to(FIELD(identity.jwt.secret_file), file), on_reload,
     "File with a secret of at least 32 bytes, for HS256, HS384 and HS512."},
    {"identity.jwt.principal_claim", to(FIELD(identity.jwt.principal_claim), parse_name), on_reload,
     "Claim that names the principal."},
    {"identity.jwt.tenant_claim", to(FIELD(identity.jwt.tenant_claim), trimmed), on_reload,
     "Claim for the tenant."},
    {"identity.jwt.tier_claim", to(FIELD(identity.jwt.tier_claim), trimmed), on_reload,
     "Claim for the tier."},
    {"identity.jwt.leeway", to(FIELD(identity.jwt.leeway), duration(0s, 10min)), on_reload,
     "Clock difference forgiven on `exp`, and on `nbf` if it is more than the minute that is forgiven anyway."},
    {"identity.jwt.refresh", to(FIELD(identity.jwt.refresh), duration(1s, 24h)), on_reload,
     "How often the keys are fetched again."},

    {"fleet.redis", to(FIELD(fleet.redis), RedisUrl::parse), on_restart,
     "`redis://` or `rediss://` URLs: one server, some nodes of a cluster, or the sentinels."},
    {"fleet.sentinel_master", to(FIELD(fleet.sentinel_master), token), on_restart,
     "The master's name, if the URLs are sentinels."},
    {"fleet.password_file", to(FIELD(fleet.password_file), file), on_restart,
     "File with the servers' password, in place of the URL's."},
    {"fleet.secret_file", to(FIELD(fleet.secret_file), file), on_restart,
     "File with at least 32 bytes, the same on every node, with which [clients' values](keys.md#what-is-kept) are hashed. Unset, the nodes share a random secret through Redis."},
    {"fleet.ca_file", to(FIELD(fleet.ca_file), file), on_restart,
     "CA file for `rediss://`, in place of the system's."},
    {"fleet.server_name", to(FIELD(fleet.server_name), token), on_restart,
     "The name that the servers' certificates must have, in place of the host that is connected to."},
    {"fleet.cert", to(FIELD(fleet.cert), file), on_restart,
     "Client certificate chain, for servers that ask for one."},
    {"fleet.key", to(FIELD(fleet.key), file), on_restart,
     "Its private key."},
    {"fleet.name", to(FIELD(fleet.name), token), on_restart,
     "Prefix of every Redis key. Nodes with the same name are one fleet."},
    {"fleet.node", to(FIELD(fleet.node), token), on_restart,
     "This node's name in `status`. Unset is the host name."},
    {"fleet.timeout", to(FIELD(fleet.timeout), duration(1ms, 5s)), on_reload,
     "The longest that a request waits for Redis."},
    {"fleet.max_keys", to(FIELD(fleet.max_keys), slots), on_reload,
     "Once a Redis server's database has this many keys, anonymous sources get no new ones there."},
  };
  // clang-format on
}

}  // namespace

std::span<const Setting> all_settings() {
  static const std::vector<Setting> settings = declare();
  return settings;
}

const Setting& setting_named(std::string_view name) {
  const std::string_view bare = trim(name);
  for (const Setting& setting : all_settings()) {
    if (iequals(bare, setting.name) || (!bare.empty() && iequals(bare, setting.alias)))
      return setting;
  }
  std::vector<std::string_view> names;
  const std::string suffix = "." + lowered(name.substr(name.rfind('.') + 1));
  std::string_view misplaced;
  for (const Setting& setting : all_settings()) {
    names.push_back(setting.name);
    if (misplaced.empty() && setting.name.ends_with(suffix)) misplaced = setting.name;
  }
  const std::string_view near = closest(name, names);
  if (near.empty() && misplaced.empty()) {
    throw Error(R"(unknown key {}; remove it, or see "edgelimitd --settings" for the known ones)",
                quote(name));
  }
  throw Error("unknown key {}; did you mean {}?", quote(name), near.empty() ? misplaced : near);
}

std::string settings_reference() {
  constexpr std::array<std::string_view, 3> changes{"`set`", "reload", "restart"};
  const Config defaults;
  std::string table = "| Key | Default | Changes by | Meaning |\n| --- | --- | --- | --- |\n";
  for (const Setting& setting : all_settings()) {
    const std::string value = setting.access.show(defaults);
    table += fmt::format(
        "| `{}`{} | {} | {} | {}{} |\n", setting.name, setting.access.list ? " (list)" : "",
        value.empty() ? "" : "`" + value + "`", name_of(setting.changes, changes), setting.meaning,
        setting.alias.empty() ? "" : fmt::format(" Also `{}`.", setting.alias));
  }
  return table;
}

}  // namespace edgelimit
