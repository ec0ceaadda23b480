// Which rules apply to a request, and what they decide together.
#include "tests/unit/admission_rig.h"

namespace edgelimit::admission_rules_test {
namespace {

class Rules : public AdmissionRig {
 protected:
  // One request for each value, which `request_with` puts in its place.
  template <class MakeRequest>
  Statuses statuses_for(std::initializer_list<std::string_view> values, MakeRequest request_with) {
    Statuses all;
    for (const std::string_view value : values) all.push_back(send(request_with(value)).status());
    return all;
  }
  Statuses from(std::initializer_list<std::string_view> addresses) {
    return statuses_for(addresses, [](std::string_view address) {
      return Request{.address = address_of(address), .path = "/api/x"};
    });
  }

  const Statuses third_refused{200, 200, 429};
};

TEST_F(Rules, ARefusalByOneSpendsNothingOfAnother) {
  configure(rule_table("group", per_minute(10)) +
            rule_table("route", "match.path = '/a'\n" + per_minute(3)));
  EXPECT_EQ(statuses(5, {.path = "/a"}), (Statuses{200, 200, 200, 429, 429}));
  for (int i = 0; i < 2; ++i) EXPECT_EQ(remaining("group"), 7U);
  EXPECT_EQ(admitted_of(7, {.path = "/b"}), 7);
  EXPECT_EQ(send({.path = "/b"}).status(), 429);
}

TEST_F(Rules, RetryAfterIsTheTrueWaitRoundedUp) {
  for (const char* kind :
       {"fixed = { limit = 1, window = '3400ms' }", "sliding = { limit = 1, window = '3400ms' }",
        "leaky = { rate = '1/3400ms' }"}) {
    SCOPED_TRACE(kind);
    configure(rule_table("short", "fixed = { limit = 1, window = '200ms' }") +
              rule_table("long", kind));
    EXPECT_EQ(send().status(), 200);
    EXPECT_EQ(send().header("Retry-After"), "4");
    rig.advance(2s);
    EXPECT_EQ(send().header("Retry-After"), "2");
    rig.advance(2s);
    EXPECT_EQ(send().status(), 200);
    rig.advance(1min);
  }
}

TEST_F(Rules, ACostAboveALimitIsPromisedNoRetry) {
  configure("limits.unauthenticated_per_minute = 3");
  const auto retry_after = [&](std::uint32_t cost) {
    const Call& call = send({.via = Via::grpc_hook, .path = "/api/x", .cost = cost});
    EXPECT_EQ(call.status(), 429);
    return call.header("Retry-After");
  };
  send({.path = "/api/x"});
  EXPECT_EQ(retry_after(3), "60");
  EXPECT_EQ(retry_after(4), "none");
}

TEST_F(Rules, NoSpellingOfAPathEscapesARoute) {
  configure(
      "[[route]]\nname = 'login'\npath = '/api/login'\n" +
      rule_table("login", "match.routes = ['login']\nkey = ['source', 'route']\n" + per_minute(3)));
  EXPECT_EQ(
      statuses_for({"/api//login", "/API/Login", "/%61pi/login", "/api/login/", "/api/x/../login",
                    "/api/login;a=1", "/api%2flogin", "/api\\login", "/api/./login#x"},
                   [](std::string_view path) { return Request{.path = path}; }),
      (Statuses{200, 200, 200, 429, 429, 429, 429, 429, 429}));
  EXPECT_EQ(send({.path = "/api/loginx"}).status(), 200);
}

TEST_F(Rules, InventedHostsAndMethodsMintNoCounters) {
  configure("limits.hosts = ['a.test']\n" +
            rule_table("r", "key = ['host', 'method']\n" + per_minute(2)));
  const auto to_host = [](std::string_view host) { return Request{.host = host}; };
  const auto by_method = [](std::string_view method) {
    return Request{.method = method, .host = "api.test"};
  };
  EXPECT_EQ(statuses_for({"h0.test", "h1.test", "h2.test"}, to_host), third_refused);
  EXPECT_EQ(statuses_for({"a.test", "A.TEST:80", "a.test."}, to_host), third_refused);
  EXPECT_EQ(statuses_for({"BREW", "MIX", "STIR"}, by_method), third_refused);
  CounterTable& table = rig.limiter().tables().rules;
  EXPECT_EQ(table.usage(rig.limiter().tick_for(table, rig.now)).used, 3U);
}

TEST_F(Rules, AnUndeclaredHostFallsUnderTheRulesOfTheDefaultSite) {
  configure(R"(
    limits.hosts = ["*.a.test", "b.test"]
    rule = [{ match.host = "*.a.test", key = "host", fixed = { limit = 1, window = "1m" } }])");
  EXPECT_EQ(send({.host = "www.a.test"}).status(), 200);
  for (const char* host : {"invented.test", "192.0.2.1", ":80"})
    EXPECT_EQ(send({.host = host}).status(), 429) << host;
  EXPECT_EQ(send({.host = "b.test"}).status(), 200);
}

TEST_F(Rules, OneCanCountAWiderPrefix) {
  configure(
      rule_table("wide", "key = ['source']\nipv4_prefix = 24\nipv6_prefix = 48\n" + per_minute(2)));
  EXPECT_EQ(from({"198.51.100.0", "198.51.100.1", "198.51.100.2"}), third_refused);
  EXPECT_EQ(from({"2001:db8:0:0::1", "2001:db8:0:1::1", "2001:db8:0:2::1"}), third_refused);
}

TEST_F(Rules, PrefixLengthsCanWidenEverySource) {
  configure(
      "clients = { ipv4_prefix = 24, ipv6_prefix = 48 }\nlimits.unauthenticated_per_minute = 3");
  const Statuses fourth_refused{200, 200, 200, 429};
  EXPECT_EQ(from({"198.51.100.0", "198.51.100.1", "198.51.100.2", "198.51.100.3"}), fourth_refused);
  EXPECT_EQ(from({"2001:db8:0:0::1", "2001:db8:0:1::1", "2001:db8:0:2::1", "2001:db8:0:3::1"}),
            fourth_refused);
}

TEST_F(Rules, OverridesAndExemptionsChangeTheDefaultLimits) {
  configure(R"(
    limits = { authenticated_per_minute = 3, unauthenticated_per_minute = 3 }
    route = [{ name = "hooks", path = "/api/hooks" }]
    override = [{ principal = "big", per_minute = 5 }, { tier = "gold", per_minute = 4 }]
    exemption = [{ principal = "free", reason = "migration" },
                 { principal = "late", reason = "over", expires = 2020-01-01 },
                 { network = "198.51.100.0/24", reason = "load test" },
                 { route = "hooks", reason = "signed" }]
  )" + key_table("big") +
            key_table("gold", "tier = 'gold'") + key_table("free") + key_table("late"));
  for (const auto& [key, admitted] : {std::pair{"big", 5}, {"gold", 4}, {"free", 8}, {"late", 3}})
    EXPECT_EQ(admitted_of(8, {.path = "/api/x", .credentials = api_key_of(key)}), admitted) << key;
  EXPECT_EQ(admitted_of(5, {.address = address_of("198.51.100.7"), .path = "/api/x"}), 5);
  EXPECT_EQ(admitted_of(5, {.path = "/api/hooks"}), 5);
  EXPECT_EQ(statuses(4, {.path = "/api/hooks/../x"}).back(), 429);
}

TEST_F(Rules, ADryRunCountsBesideAnEnforcedOneAndEarnsNoStrike) {
  configure(rule_table("trial", "dry_run = true\n" + per_minute(2)) +
            rule_table("real", per_minute(5)));
  EXPECT_EQ(statuses(6), (Statuses{200, 200, 200, 200, 200, 429}));
  EXPECT_EQ(requests_with(Outcome::passed), 2U);
  EXPECT_EQ(requests_with(Outcome::rejected_dry_run), 3U);
  EXPECT_EQ(requests_with(Outcome::rejected), 1U);
  EXPECT_EQ(strikes(), 1U);
}

TEST_F(Rules, ALeakyOneDelaysOnlyAsManyAsMayWait) {
  configure("limits.max_delayed = 2\n" +
            rule_table("queue", "leaky = { rate = '1/m', burst = 100 }"));
  EXPECT_EQ(statuses(4), (Statuses{200, 200, 200, 503}));
  EXPECT_EQ(calls[2].decision().act_at, rig.now.steady + 2min);
  finish(calls[1]);
  EXPECT_EQ(send().decision().act_at, rig.now.steady + 3min);
}

}  // namespace
}  // namespace edgelimit::admission_rules_test
