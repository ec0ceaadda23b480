// Whole decisions, on a clock that the test moves: several principals, waits and wake-ups.
#include "admission/admission.h"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <deque>

#include "config/lint.h"
#include "config/load.h"
#include "front_end/answers.h"
#include "tests/unit/rig.h"

namespace edgelimit {
namespace {

Config config_of(std::string_view text) {
  ConfigSource source;
  source.text = text;
  return load_config(source);
}

// A key whose secret is its id.
std::string key(std::string_view id, std::string_view more = "") {
  return fmt::format("[[key]]\nid = '{}'\nsha256 = '{:02x}'\n{}\n", id, fmt::join(sha256(id), ""),
                     more);
}

constexpr std::string_view sign_in =
    "[[rule]]\ncount = 'failures'\nsliding = { limit = 2, window = '15m' }\n";

class Admitting : public testing::Test {
 protected:
  struct Call {
    Call(WorkerContext& worker, const Request& its_request)
        : request(its_request), admission(worker, [this] { return [this] { ++wakes; }; }) {}

    Request request;
    Admission admission;
    int wakes = 0;
    bool decided = false;

    // -1 while it waits.
    int status() const {
      if (!decided) return -1;
      return admission.decision().admits() ? 0 : static_cast<int>(status_of(admission.decision()));
    }
  };

  void configure(std::string_view text) {
    const auto policy = std::make_shared<Policy>(config_of(text), Adjustments{}, rig.now.wall);
    shared.snapshots.publish(std::make_shared<Snapshot>(Snapshot{policy}));
    if (!worker) worker.emplace(shared);
  }

  Call& send(Request request = {}) {
    request.address = client(0).address;
    request.method = "GET";
    if (request.path.empty()) request.path = "/x";
    Call& call = calls.emplace_back(*worker, request);
    look(call);
    return call;
  }

  int look(Call& call) {
    call.decided = call.admission.decide(call.request, rig.now);
    return call.status();
  }

  void answer(Call& call, unsigned status) {
    call.admission.permit().settle_attempts(status, rig.now);
    leave(call);
  }

  static void leave(Call& call) { call.admission.finish(call.request, {}, Now::read); }

  Call& with_keys(std::string_view api_key, std::string_view authorization = "") {
    return send({.path = "/api/x", .credentials = {api_key, authorization, ""}});
  }

  int admitted_of_ten(std::string_view api_key, std::string_view authorization = "") {
    int admitted = 0;
    for (int i = 0; i < 10; ++i)
      admitted += with_keys(api_key, authorization).status() == 0 ? 1 : 0;
    return admitted;
  }

  Rig rig{1024};
  SharedState shared{rig.limiter()};
  std::optional<WorkerContext> worker;
  std::deque<Call> calls;
};

TEST_F(Admitting, TwoPrincipalsAreChargedBothOrNeither) {
  configure("limits.authenticated_per_minute = 3\n" + key("a") + key("b"));
  EXPECT_EQ(with_keys("b").status(), 0);
  EXPECT_EQ(admitted_of_ten("a", "Bearer b"), 2);
  EXPECT_EQ(calls.back().admission.facts().principal->id.text, "b");
  EXPECT_EQ(admitted_of_ten("a"), 1);
}

TEST_F(Admitting, ACounterThatTwoPrincipalsShareIsChargedOnce) {
  configure(key("a", "tenant = 't'") + key("b", "tenant = 't'") +
            "[[rule]]\nkey = 'tenant'\nfixed = { limit = 3, window = '1m' }");
  EXPECT_EQ(admitted_of_ten("a\nb"), 3);
}

TEST_F(Admitting, AnExemptPrincipalDoesNotExemptAnother) {
  configure("limits.authenticated_per_minute = 3\n" + key("a") + key("free", "exempt = true") +
            key("twin", "principal = 'a'\nexempt = true"));
  EXPECT_EQ(admitted_of_ten("free", "Bearer a"), 3);
  EXPECT_EQ(admitted_of_ten("a", "Bearer free") + admitted_of_ten("twin\na"), 0);
  EXPECT_EQ(with_keys("free\ntwin").admission.decision().outcome, Outcome::exempt);
}

TEST_F(Admitting, OnlyAPrincipalThatIsBeyondDoubtIsNamed) {
  configure(key("a") + key("b"));
  const auto named = [](const Call& call) {
    const Principal* principal = call.admission.decision().principal;
    return principal != nullptr ? principal->id.text : "nobody";
  };
  EXPECT_EQ(named(with_keys("a", "Bearer b")), "a");
  EXPECT_EQ(named(with_keys("junk", "Bearer b")), "b");
  EXPECT_EQ(named(with_keys("a\nb")), "nobody");
  EXPECT_EQ(named(with_keys("", "Bearer a, Bearer b")), "nobody");
}

TEST_F(Admitting, AttemptsBeyondTheLimitWaitAndGoOnInOrder) {
  configure(sign_in);
  Call& first = send();
  Call& second = send();
  Call& third = send();
  Call& fourth = send();
  EXPECT_EQ(third.status(), -1);
  answer(first, 200);
  EXPECT_EQ(std::pair(third.wakes, fourth.wakes), std::pair(1, 0));
  EXPECT_EQ(look(third), 0);
  EXPECT_EQ(look(fourth), -1);
  answer(second, 401);
  EXPECT_EQ(look(fourth), -1);
  rig.advance(5s);
  leave(third);
  EXPECT_EQ(look(fourth), 429);
  EXPECT_EQ(fourth.admission.decision().retry_at, start.steady + 15min);
  EXPECT_EQ(shared.delayed, 0U);
}

TEST_F(Admitting, TheWaitForAttemptsIsBoundedInNumberAndTime) {
  configure(sign_in);
  for (std::size_t i = 0; i < 2 + OpenAttempts::max_waiting; ++i) send();
  Call& last = calls.back();
  EXPECT_EQ(last.status(), -1);
  EXPECT_EQ(send().status(), 503);
  EXPECT_EQ(last.admission.next_look(), rig.now.steady + AttemptWait::longest);
  rig.advance(AttemptWait::longest);
  EXPECT_EQ(look(last), 503);
  configure(fmt::format("limits.max_delayed = {}\n{}", shared.delayed.load(), sign_in));
  EXPECT_EQ(send().status(), 503);
  leave(calls[2]);
  EXPECT_EQ(send().status(), -1);
}

TEST_F(Admitting, AWaitingRequestFollowsAReload) {
  configure(sign_in);
  send();
  send();
  Call& waiting = send();
  configure("");
  EXPECT_EQ(look(waiting), 0);
}

TEST_F(Admitting, AHookIsRefusedOnlyByFailuresAndCountsNothing) {
  configure(sign_in);
  for (int i = 0; i < 3; ++i) EXPECT_EQ(send({.via = Via::grpc_hook, .cost = 9}).status(), 0);
  Call& first = send();
  Call& second = send();
  EXPECT_EQ(send({.via = Via::http_hook}).status(), 0);
  answer(first, 401);
  answer(second, 403);
  EXPECT_EQ(send({.via = Via::http_hook}).status(), 429);
  EXPECT_EQ(send({.via = Via::grpc_hook}).status(), 429);
}

TEST_F(Admitting, ARequestIsChargedOnceHoweverOftenItIsLookedAt) {
  configure("limits.unauthenticated_per_minute = 3");
  Call& call = with_keys("");
  EXPECT_EQ(look(call) + look(call), 0);
  EXPECT_EQ(admitted_of_ten(""), 2);
}

TEST_F(Admitting, ACostAboveALimitIsPromisedNoRetry) {
  configure("limits.unauthenticated_per_minute = 3");
  const auto retry_after = [&](std::uint32_t cost) {
    const Call& call = send({.via = Via::grpc_hook, .path = "/api/x", .cost = cost});
    EXPECT_EQ(call.status(), 429);
    Head head;
    compose_refusal(call.admission, call.request, rig.now.steady, head);
    for (std::size_t i = 0; i < head.size(); ++i) {
      if (head[i].name == "Retry-After") return std::string(head[i].value);
    }
    return std::string("none");
  };
  with_keys("");
  EXPECT_EQ(retry_after(3), "60");
  EXPECT_EQ(retry_after(4), "none");
}

TEST_F(Admitting, AnUndeclaredHostFallsUnderTheRulesOfTheDefaultSite) {
  configure(R"(
    limits.hosts = ["*.a.test", "b.test"]
    rule = [{ match.host = "*.a.test", key = "host", fixed = { limit = 1, window = "1m" } }])");
  EXPECT_EQ(send({.host = "www.a.test"}).status(), 0);
  for (const char* host : {"invented.test", "192.0.2.1", ":80"})
    EXPECT_EQ(send({.host = host}).status(), 429) << host;
  EXPECT_EQ(send({.host = "b.test"}).status(), 0);
}

TEST(Wakeup, OneWaitEndsOnceAndNotAfterItIsOver) {
  int wakes = 0;
  Wakeup wakeup([&] { return [&] { ++wakes; }; });
  const auto one = wakeup.trigger();
  const auto other = wakeup.trigger();
  one();
  one();
  other();
  EXPECT_EQ(wakes, 1);
  wakeup.reset();
  const auto late = wakeup.trigger();
  wakeup.reset();
  late();
  EXPECT_EQ(wakes, 1);
}

TEST(Problems, ARuleThatAHookCannotCountIsOne) {
  const std::string shim = "shim.upstream = 'http://127.0.0.1:5200'\n";
  EXPECT_TRUE(problems_in(config_of(shim + std::string(sign_in))).empty());
  const auto problems = problems_in(
      config_of(shim + "hook.listen = '127.0.0.1:8081'\n" + std::string(sign_in) +
                "[[rule]]\nconcurrency = 1\n[[rule]]\nfixed = { limit = 1, window = '1m' }"));
  ASSERT_EQ(problems.size(), 2U);
  EXPECT_NE(problems[0].find("counts failures"), std::string::npos);
  EXPECT_NE(problems[1].find("counts concurrency"), std::string::npos);
}

}  // namespace
}  // namespace edgelimit
