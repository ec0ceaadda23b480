#include "overload/regulars.h"
#include "overload/request_classes.h"
#include "tests/unit/admission_rig.h"

namespace edgelimit::admission_queue_test {
namespace {

// An upstream that has answered a few requests in 10 ms, and then has stopped under a crowd.
class Overloaded : public AdmissionRig {
 protected:
  void overload(const std::string& tables = "") {
    configure_shim("overload.max_wait = '3s'\n" + key_table("customer") +
                   key_table("admin", "exempt = true") + tables);
    pass(1ms);
    for (int i = 0; i < 50; ++i) {
      Call& call = forward();
      pass(10ms);
      call.admission.on_answer(call.request, 200, 10ms, rig.now.steady);
      finish(call);
    }
    for (int i = 0; i < 100; ++i) forward();
    for (int i = 0; i < 30; ++i) pass(100ms);
    ASSERT_EQ(queue().report().phase, OverloadPhase::limiting);
  }

  void configure_shim(const std::string& text) { configure("shim.upstream = 'unix:api'\n" + text); }
  UpstreamQueue& queue() { return *worker->snapshot()->queues.front(); }

  static Request queued(Request request = {}) {
    request.is_forwarded = true;
    return request;
  }

  Call& forward() {
    Call& call = send(queued());
    call.admission.on_sent(call.request, true, rig.now.steady);
    return call;
  }

  // The first few that wait are let through, to see whether they overtake the others.
  Call& wait_in_queue(const Request& request = {}) {
    for (int i = 0; i < 40; ++i) {
      send(queued());
      pass(20ms);
    }
    Call& call = send(queued(request));
    EXPECT_EQ(call.status(), waiting);
    return call;
  }

  void pass(Nanos time) {
    rig.now = {rig.now.steady + time, rig.now.wall + time};
    queue().maintain(rig.now);
  }
};

TEST_F(Overloaded, AShedRequestSpendsNoPermitAndEarnsNoStrike) {
  overload(rule_table("all", per_minute(1000)));
  const std::uint32_t before = remaining("all");
  Call& call = wait_in_queue();
  EXPECT_EQ(call.admission.next_look(), rig.now.steady + 3s);
  pass(3s);
  EXPECT_EQ(call.wakes, 1);
  EXPECT_EQ(decide_again(call), 503);
  EXPECT_EQ(call.decision().outcome, Outcome::shed);
  EXPECT_NE(call.header("Retry-After"), "none");
  EXPECT_EQ(remaining("all"), before);
  EXPECT_EQ(strikes(), 0);
  EXPECT_EQ(requests_with(Outcome::shed), 1);
}

TEST_F(Overloaded, CustomersAndWhatIsExemptDoNotWait) {
  overload("[[exemption]]\nnetwork = '192.0.2.0/24'\nreason = 'office'\n");
  wait_in_queue();
  EXPECT_EQ(send(queued({.credentials = api_key_of("customer")})).status(), 200);
  for (int i = 0; i < 1000; ++i) {
    ASSERT_EQ(send(queued({.credentials = api_key_of("admin")})).status(), 200);
    ASSERT_EQ(send(queued({.path = "/api/v1/health"})).status(), 200);
    ASSERT_EQ(send(queued({.address = address_of("192.0.2.1")})).status(), 200);
  }
}

TEST_F(Overloaded, ACustomerIsNotShedWhileAnonymousClientsFillTheUpstream) {
  overload();
  // A request of a new class may be a slow one, so its sender does not count as light.
  Call& call = wait_in_queue({.path = "/new", .credentials = api_key_of("customer")});
  pass(3s);
  EXPECT_EQ(decide_again(call), 200);
}

TEST_F(Overloaded, ARequestThatARuleRefusesHearsItAtOnce) {
  overload(rule_table("all", per_minute(150)));
  EXPECT_EQ(send(queued()).status(), 429);
}

TEST_F(Overloaded, ALimitStaysExactForRequestsThatWaitedTogether) {
  overload(rule_table("all", per_minute(153)));
  const std::size_t first = calls.size();
  wait_in_queue();
  configure_shim("overload.enabled = false\n" + rule_table("all", per_minute(153)));
  pass(10ms);
  int admitted = 0;
  for (std::size_t i = first; i < calls.size(); ++i)
    admitted += decide_again(calls[i]) == 200 ? 1 : 0;
  EXPECT_EQ(admitted, 3);
}

TEST_F(Overloaded, ARequestWhoseClientHasLeftGivesUpItsPlace) {
  overload();
  Call& call = wait_in_queue();
  const std::size_t waiting_before = queue().report().waiting;
  call.request.client_left = true;
  EXPECT_EQ(decide_again(call), 503);
  EXPECT_EQ(queue().report().waiting, waiting_before - 1);
}

TEST(RequestClass, IdsAndValuesMakeNoDifferenceButSizesDo) {
  const auto key = [](std::string_view path, std::string_view query = "") {
    return class_key_of("GET", path, query);
  };
  EXPECT_EQ(key("/v1/users/3f2a9c1e/orders", "q=shoes"),
            key("/v1/Users/77ab01dd/orders", "q=hats"));
  EXPECT_NE(key("/v1/users"), key("/v2/users"));
  EXPECT_NE(key("/events"), key("/events", "wait"));
  EXPECT_EQ(key("/list", "limit=10"), key("/list", "limit=50"));
  EXPECT_NE(key("/list", "limit=10"), key("/list", "limit=5000"));
  EXPECT_EQ(class_name_of("GET", "/v1/users/3f2a9c1e/orders"), "GET /v1/users/*/orders");
  EXPECT_EQ(class_name_of("GET", "/"), "GET /");
}

TEST(RequestClass, InventedKeysDoNotPushOutOneThatIsInUse) {
  const auto classes = std::make_unique<RequestClasses>(1);
  for (int i = 0; i < 10; ++i) classes->of(7).observe(40ms, true, {});
  for (std::uint64_t invented = 100; invented < 100'000; ++invented) {
    classes->of(invented);
    if (invented % 1000 == 0) ASSERT_TRUE(classes->of(7).is_known());
  }
}

TEST(Regulars, OneThatKeepsComingOutlastsAMillionThatComeOnce) {
  Regulars regulars(1);
  const Instant start(24h);
  regulars.note(1, start);
  regulars.note(1, start + 10s);
  for (std::uint64_t source = 2; source < 1'000'000; ++source) regulars.note(source, start + 20s);
  EXPECT_TRUE(regulars.had_come_by(1, start + 15s, start + 30s));
  EXPECT_FALSE(regulars.had_come_by(999'999, start + 15s, start + 30s));
  EXPECT_FALSE(regulars.had_come_by(1, start + 15s, start + 2h));
}

TEST(Traffic, AFewSlowRequestsAndAFloodBothOutrankACrowdOfNames) {
  TrafficTally tally;
  const Instant now(24h);
  const auto add = [&](std::uint64_t key, const TrafficCounts& counts) {
    tally.add({key}, [&](TrafficBy) { return std::to_string(key); }, counts, 1, now);
  };
  add(1, {.sent = 1, .upstream_time = 60s});
  for (std::uint64_t key = 10; key < 20'000; ++key) {
    add(key, {.sent = 1, .upstream_time = 1ms});
    if (key % 4 == 0) add(2, {.sent = 1, .refused = 1});
  }
  Traffic traffic;
  tally.add_to(traffic, now + 6s);
  const std::vector<Traffic::Row> rows = traffic.heaviest(TrafficBy::tenant, 2);
  EXPECT_EQ(rows.at(0).first, "1");
  EXPECT_EQ(rows.at(1).first, "2");
  EXPECT_LE(traffic.by_name[0].size(), TrafficTally::max_names);
  Traffic later;
  tally.add_to(later, now + 10s);
  EXPECT_EQ(later.all.sent, 0);
}

}  // namespace
}  // namespace edgelimit::admission_queue_test
