// Pools of upstreams: reading them, choosing one for a request, and choosing a server in it.
#include <random>

#include "base/error.h"
#include "config/lint.h"
#include "shim/https_redirect.h"
#include "tests/unit/admission_rig.h"
#include "tests/unit/configs.h"
#include "upstream/upstreams.h"

namespace edgelimit::pools_test {
namespace {

std::string pool_table(std::string_view name, std::string_view more = "") {
  return fmt::format("[[upstream]]\nname = '{}'\nservers = ['unix:{}.sock']\n{}\n", name, name,
                     more);
}

Config load(const std::string& text) {
  return config_of(text, "/etc/edgelimit/c.toml");
}

std::string error_in(const std::string& text) {
  try {
    load(text);
    return "it loads";
  } catch (const Error& error) {
    return error.what();
  }
}

TEST(PoolFile, EveryKindOfServerIsRead) {
  const Config config = load(R"(
shim.upstream = "http://127.0.0.1:5200"
[[Upstream]]
Name = " Orders "
match = { host = "API.example.", path = "/V2/" }
servers = [" UNIX:run/a.sock", "h2c://[::1]:50051", "h2c+unix:///run/b.sock", "https://10.0.0.7"]
)");
  ASSERT_EQ(config.shim.pools.size(), 2);
  const PoolSpec& pool = config.shim.pools[0];
  EXPECT_EQ(pool.name, "orders");
  EXPECT_EQ(pool.hosts, std::vector<std::string>{"api.example"});
  std::vector<std::string> servers;
  servers.reserve(pool.servers.size());
  for (const Url& url : pool.servers)
    servers.push_back(fmt::format("{} {} {} {}", url.host, url.socket_path, url.http2, url.tls));
  EXPECT_EQ(servers, (std::vector<std::string>{
                         "localhost /etc/edgelimit/run/a.sock false false", "::1  true false",
                         "localhost /run/b.sock true false", "10.0.0.7  false true"}));
  EXPECT_EQ(config.shim.pools[1].name, "default");
  EXPECT_FALSE(load(pool_table("a")).shim.listen.empty());
}

TEST(PoolFile, AMistakeIsNamedWithItsLineAndCure) {
  const std::string named = "[[upstream]]\nname = 'a'\n";
  const std::string v2 = pool_table("a", "match = { path = '/v2' }");
  for (const auto& [text, line, cure] : std::vector<std::tuple<std::string, int, std::string>>{
           {named, 1, "servers"},
           {named + "servers = []", 3, "name a server"},
           {named + "server = ['unix:a']", 3, "servers"},
           {named + "servers = ['grpc://127.0.0.1:1']", 3, "h2c://"},
           {named + "servers = ['127.0.0.1:1']", 3, "http://"},
           {named + "servers = ['/run/a.sock']", 3, "unix:"},
           {named + "servers = ['h2c://a:1/v2']", 3, "end it at the port"},
           {named + "servers = ['http://127.0.0.1:8080']", 1, "listen on another port"},
           {named + "servers = ['unix:/" + std::string(108, 'x') + "']", 1, "shorter"},
           {pool_table("a b"), 2, "use letters"},
           {pool_table("a", "match = { host = 'a.example:443' }"), 4, "with no port"},
           {pool_table("a", "match = { host = [] }"), 4, "leave the key out"},
           {pool_table("a", "match = { methods = ['GET'] }"), 4, "path"},
           {pool_table("a", R"(host_header = "a\r\nX: y")"), 4, "write it like"},
           {pool_table("a", "server_name = 'a'"), 4, "host_header"},
           {pool_table("a", "health = { path = 'healthz' }"), 4, "/healthz"},
           {pool_table("a", "health = { path = '/', every = '1ms' }"), 4, "100ms"},
           {pool_table("a", "health.path = '/grpc.health.v1.Health/Check'"), 4, "h2c+unix:"},
           {pool_table("a", "max_concurrency = 0"), 4, "from 1 to"},
           {v2 + pool_table("A"), 5, "rename"},
           {v2 + pool_table("b", "match = { host = 'b', path = '/v2/x' }"), 5, "put it later"},
           {"shim.upstream = 'unix:b'\n" + pool_table("a"), 1, "narrower match"},
           {"upstream = 'http://127.0.0.1:1'", 1, "under [shim]"},
           {"shim.redirect_to_https = true\n" + v2, 1, "shim.tls.listen"}}) {
    const std::string error = error_in(text);
    EXPECT_NE(error.find(fmt::format("c.toml:{}:", line)), std::string::npos) << error;
    EXPECT_NE(error.find(cure), std::string::npos) << error;
  }
  for (const char* url : {"h2c://me:hunter2@a", "grpc://me:hunter2@a", "me:hunter2@a"}) {
    const std::string error = error_in(fmt::format("{}servers = ['{}']", named, url));
    EXPECT_NE(error, "it loads");
    EXPECT_EQ(error.find("hunter2"), std::string::npos) << error;
  }
}

TEST(PoolFile, ARuleThatAPoolDefeatsGetsAWarning) {
  const auto warnings = [](const std::string& pool_lines) {
    const std::string rule = rule_table("r", per_minute(1) + "match = { host = 'api.example' }");
    return fmt::to_string(fmt::join(lint(load(pool_table("a", pool_lines) + rule), {}), "\n"));
  };
  EXPECT_EQ(warnings("match.host = '*.example'"), "");
  EXPECT_EQ(warnings("match.host = 'api.example'\nhost_header = 'b'"), "");
  for (const std::string match : {"", "match.host = '*.example'"})
    EXPECT_NE(warnings(match + "\nhost_header = 'b'").find("can be avoided"), std::string::npos);
  EXPECT_NE(warnings("match.host = 'www.example'").find("no pool takes"), std::string::npos);
}

class Routing : public AdmissionRig {
 protected:
  // The pool's name, or else the status.
  std::string fate(std::string_view host, std::string_view path) {
    Call& call = send({.path = path, .host = host, .is_forwarded = true});
    return call.status() == 200 ? call.admission.plan().upstream.pool->name
                                : fmt::to_string(call.status());
  }
};

TEST_F(Routing, TheFirstMatchWinsAndNoMatchIsAClearRefusal) {
  configure(pool_table("v2", "match = { host = 'api.example', path = ['/v2', '/shop.*'] }") +
            pool_table("api", "match = { host = 'api.example' }") +
            pool_table("files", "match = { host = '*.example', path = '/files' }"));
  EXPECT_EQ(fate("api.example", "/v2"), "v2");
  EXPECT_EQ(fate("API.Example.:8080", "/V2/a%2Fb//c"), "v2");
  EXPECT_EQ(fate("api.example", "/shop.Cart/Add"), "v2");
  EXPECT_EQ(fate("api.example", "/v20"), "api");
  EXPECT_EQ(fate("api.example", "/files"), "api");
  EXPECT_EQ(fate("www.example", "/files/a"), "files");
  EXPECT_EQ(fate("www.example", "/v2"), "404");
  EXPECT_EQ(fate("example", "/files"), "421");
  EXPECT_EQ(totals()[Count::unrouted], 2);
  for (const char* path : {"/v2/../admin", "/x/../v2", "/%76%32", "/v2;x", "//v2", "/v2%2fx"})
    EXPECT_EQ(fate("api.example", path), "400") << path;
}

TEST_F(Routing, NoSpellingReachesAPoolWithoutItsRules) {
  configure(
      "limits.paths = ['/none']\n" +
      pool_table("v2", "match = { host = 'api.example', path = '/v2' }") + pool_table("rest") +
      rule_table("v2", per_minute(1'000'000) + "match = { host = 'api.example', path = '/v2' }"));
  const std::array hosts{"api.example", "API.EXAMPLE.", "api.example:1", "api.example.x", "x"};
  const std::array pieces{"/",   "/v2", "/V2", "/..", "/.", "%2f",
                          "%2e", "%76", "2",   ";",   "\\", "/x"};
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): the same cases in every run
  std::map<std::string, int> fates;
  for (int i = 0; i < 3000; ++i) {
    std::string path = random() % 2 == 0 ? "/" : "/v2";
    for (auto left = random() % 5; left > 0; --left) path += pieces.at(random() % pieces.size());
    const std::string name = fate(hosts.at(random() % hosts.size()), path);
    ++fates[name];
    if (name != "400") {
      ASSERT_EQ(calls.back().admission.plan().demands.size(), name == "v2" ? 1 : 0) << path;
    }
    finish(calls.back());
  }
  for (const char* name : {"v2", "rest", "400"}) EXPECT_GT(fates[name], 100) << name;
}

TEST_F(Routing, AnUnknownHostIsLimitedAsTheFirstSiteOfItsOwnPool) {
  configure("limits.hosts = ['api.example', 'shop.example']\n" +
            pool_table("api", "match = { host = 'api.example' }") + pool_table("rest") +
            rule_table("api", per_minute(1) + "match = { host = 'api.example' }") +
            rule_table("shop", per_minute(2) + "match = { host = 'shop.example' }"));
  EXPECT_EQ(fate("made.up", "/"), "rest");
  EXPECT_EQ(fate("other.made.up", "/"), "rest");
  EXPECT_EQ(fate("shop.example", "/"), "429");
  EXPECT_EQ(fate("api.example", "/"), "api");
}

TEST_F(Routing, EachPoolHasItsOwnQueueWhichOutlastsAReload) {
  const std::string slow = pool_table("slow", "match = { path = '/slow' }\nmax_concurrency = 1");
  configure(slow + pool_table("rest"));
  EXPECT_EQ(fate("a", "/slow"), "slow");
  configure(pool_table("new", "match = { path = '/new' }") + slow + pool_table("rest"));
  Call& second = send({.path = "/slow", .is_forwarded = true});
  EXPECT_EQ(second.status(), waiting);
  EXPECT_EQ(fate("a", "/quick"), "rest");
  configure(pool_table("rest"));
  EXPECT_EQ(decide_again(second), 200);
  EXPECT_EQ(second.admission.plan().upstream.pool->name, "rest");
}

class Servers : public testing::Test {
 protected:
  Backend& server(std::size_t index) { return *pool.backends().at(index); }

  // The letters of the servers that get the next requests, each of which is over at once.
  std::string next(int count) {
    std::string letters;
    while (count-- > 0) letters += pool.pick({}, client, now)->endpoint.path;
    std::ranges::sort(letters);
    return letters;
  }

  void keep_failing(std::initializer_list<std::size_t> indexes) {
    for (int i = 0; i < 6; ++i) {
      now += 300ms;
      for (const std::size_t index : indexes) pool.on_answer(server(index), 503, client, now);
    }
    now += 300ms;
  }

  Upstreams pool{
      {Url::parse_server("unix:a"), Url::parse_server("unix:b"), Url::parse_server("unix:c")},
      nullptr};
  Holder client;  // who sends the requests
  Instant now{1h};
};

TEST_F(Servers, TheOneWithFewestInProgressGetsTheNextAndEqualsTakeTurns) {
  EXPECT_EQ(next(6), "aabbcc");
  const Backend::Use first(server(0));
  EXPECT_EQ(next(6), "bbbccc");
  std::optional<Backend::Use> second(server(1));
  EXPECT_EQ(next(3), "ccc");
  second.reset();
  EXPECT_EQ(next(2), "bc");
}

TEST_F(Servers, OneThatKeepsFailingIsRestedAndTriedAgain) {
  keep_failing({0});
  EXPECT_EQ(next(4), "bbcc");
  EXPECT_EQ(
      pool.problems(now),
      std::vector<std::string>{"upstream unix:a keeps failing, and is rested: it answered 503"});
  now += 2s;
  EXPECT_EQ(next(3), "abc");
  pool.on_failure(server(0), "broke off", client, now);
  now += 3s;
  EXPECT_EQ(next(4), "bbcc");
  pool.on_answer(server(0), 404, client, now);
  EXPECT_EQ(next(3), "abc");
}

TEST_F(Servers, APrincipalIsKeptAwayOnlyByItsOwnFailuresOrThoseOfFiveOthers) {
  const auto become = [&](std::uint64_t key) { client = {Holder::Kind::principal, key}; };
  for (client.key = 1; client.key < 10; ++client.key) keep_failing({0});
  for (std::uint64_t key = 1; key <= 5; ++key) {
    become(key);
    EXPECT_EQ(next(3), "abc");
    pool.on_answer(server(0), 500, client, now);
    EXPECT_EQ(next(4), "bbcc");
  }
  become(6);
  EXPECT_EQ(next(4), "bbcc");
  pool.on_answer(server(0), 200, client, now);
  keep_failing({0});
  become(1);
  EXPECT_EQ(next(3), "abc");
}

TEST_F(Servers, ABurstOfBadRequestsOrAFaultInAllRestsNone) {
  for (int i = 0; i < 1000; ++i) pool.on_answer(server(0), 500, client, now);
  EXPECT_EQ(next(4), "bbcc");
  now += 300ms;
  EXPECT_EQ(next(3), "abc");
  pool.on_answer(server(0), 200, client, now);
  keep_failing({0, 1, 2});
  EXPECT_EQ(next(3), "abc");
  EXPECT_TRUE(pool.problems(now).empty());
}

TEST_F(Servers, OneWithAFullBacklogIsPassedOverAndIsDownIfThatLasts) {
  const Backend::Use second(server(1));
  const Backend::Use third(server(2));
  server(0).on_backlog_full(now);
  EXPECT_EQ(next(2), "bc");
  now += 1s;
  EXPECT_EQ(next(2), "aa");
  server(0).on_connected();
  for (const Backend::State state : {Backend::State::up, Backend::State::down}) {
    now += 3s;
    server(0).on_backlog_full(now);
    EXPECT_EQ(server(0).state(now), state);
  }
}

TEST_F(Servers, TheLastIsNeverGivenUp) {
  keep_failing({0, 1});
  keep_failing({2});
  EXPECT_EQ(server(2).state(now), Backend::State::up);
  now += 1min;
  for (std::size_t i = 0; i < 3; ++i) server(i).on_health_check("no");
  server(0).on_health_check("no");
  EXPECT_EQ(next(4), "bbcc");
  server(1).on_health_check("no");
  server(2).on_health_check("no");
  EXPECT_EQ(next(3), "abc");
  server(1).on_health_check("");
  EXPECT_EQ(next(2), "bb");
  server(1).on_unreachable("refused", now);
  EXPECT_EQ(next(2), "ac");
  EXPECT_EQ(pool.pick({&server(0), &server(2)}, client, now).get(), &server(1));
  EXPECT_EQ(pool.pick({&server(0), &server(1), &server(2)}, client, now), nullptr);
}

TEST(HttpsRedirect, ItKeepsTheTargetAndFindsThePort) {
  Config::Shim config;
  config.tls.listen = {Endpoint::parse("0.0.0.0:8443")};
  EXPECT_EQ(https_location(config, "a.example", "//b/%2f", "x=1"), "https://a.example//b/%2f?x=1");
  EXPECT_EQ(https_location(config, "[::1]:8080", "/", ""), "https://[::1]:8443/");
  config.tls.listen = {Endpoint::parse("0.0.0.0:443")};
  EXPECT_EQ(https_location(config, "a.example:8080", "/", ""), "https://a.example/");
  for (const char* host : {"", ":80", "a.example@b.example", "a.example/b", "a.example:x"})
    EXPECT_EQ(https_location(config, host, "/", ""), std::nullopt) << host;
}

}  // namespace
}  // namespace edgelimit::pools_test
