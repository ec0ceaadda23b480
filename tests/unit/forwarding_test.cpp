// Reading the Forwarded header, and noticing proxies that the configuration does not fit.
#include <fmt/format.h>

#include "policy/forwarded.h"
#include "telemetry/proxy_watch.h"
#include "tests/unit/checks.h"

namespace edgelimit {
namespace {

using enum ProxyWatch::Symptom;

TEST(Forwarded, GivesTheForOfEachElement) {
  for (const auto& [header, list] : std::initializer_list<std::pair<const char*, const char*>>{
           {"for=192.0.2.60;proto=http;by=203.0.113.43", "192.0.2.60,"},
           {R"(For="[2001:db8::17]:4711", for=198.51.100.7)", "[2001:db8::17]:4711,198.51.100.7,"},
           {R"(for="192.0.2.1:_hidden")", "192.0.2.1,"},
           {"for=192.0.2.1,proto=https,", "192.0.2.1,unknown,"},
           {"", ""}}) {
    EXPECT_EQ(addresses_in_forwarded(header), list) << header;
  }
}

TEST(Forwarded, NothingThatAClientWritesChangesTheProxysElement) {
  for (const char* header :
       {R"(for="6.6.6.6, for=192.0.2.1)", R"(for=6.6.6.6\", for=192.0.2.1)",
        R"(for=192.0.2.1;host="a;for=6.6.6.6")", R"(for=192.0.2.1;host="a,for=6.6.6.6")",
        R"(for=192.0.2.1;host="a\",for=6.6.6.6\\")"}) {
    EXPECT_TRUE(addresses_in_forwarded(header).ends_with("192.0.2.1,")) << header;
  }
}

class Watch : public testing::Test {
 protected:
  void forward(const Address& peer, int clients) {
    for (int i = 0; i < clients; ++i) {
      watch.note(peer, untrusted_forwarding, "X-Real-IP",
                 *Address::parse(fmt::format("203.0.113.{}", i)), now);
    }
  }

  const Address balancer = *Address::parse("10.0.0.7");
  ProxyWatch watch;
  Instant now{1h};
};

TEST_F(Watch, APeerForwardsForManyFromItsFourthClientUntilAMinuteAfterItsLast) {
  forward(balancer, 3);
  forward(balancer, 3);
  EXPECT_FALSE(watch.is_unlisted_balancer(balancer, now));
  EXPECT_TRUE(watch.problems(now).empty());
  forward(balancer, 4);
  EXPECT_TRUE(watch.is_unlisted_balancer(balancer, now + 59s));
  EXPECT_TRUE(mentions(watch.problems(now).at(0), {"10.0.0.7", "X-Real-IP", "trusted_proxies"}));
  EXPECT_FALSE(watch.is_unlisted_balancer(balancer, now + 60s));
  EXPECT_TRUE(watch.problems(now + 60s).empty());
}

TEST_F(Watch, StrangersAreReportedButNeitherSparedNorAbleToHideOurBalancer) {
  for (int i = 0; i < 5000; ++i) forward(*Address::parse(fmt::format("2001:db8:{}::1", i)), 4);
  forward(balancer, 4);
  EXPECT_FALSE(watch.is_unlisted_balancer(*Address::parse("2001:db8:0::1"), now));
  const std::vector<std::string> problems = watch.problems(now);
  ASSERT_EQ(problems.size(), 5U);
  EXPECT_TRUE(mentions(problems.front(), {"10.0.0.7"}));
}

}  // namespace
}  // namespace edgelimit
