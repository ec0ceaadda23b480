#include "upstream/slow_clients.h"

#include <gtest/gtest.h>

#include <list>

#include "upstream/upstreams.h"

namespace edgelimit::slow_clients_test {
namespace {

using Body = SlowClients::Body;
using Client = SlowClients::Client;
using Direction = SlowClients::Direction;
using Probe = SlowClients::Probe;
using Turn = SlowClients::Turn;

constexpr std::uint64_t brisk = 100'000;
constexpr Client customer{1000, true};
constexpr Client free_key{1001, true};

Client source(std::uint64_t number) {
  return {number, false};
}

// Plays the requests of one pool. A transfer that is told to end leaves at once.
class SlowClientsTest : public testing::Test {
 protected:
  void TearDown() override {
    for (SlowClients::Transfer& transfer : transfers) pool.remove(transfer);
  }

  void open(std::size_t count, Client client, std::optional<std::uint64_t> rate,
            Direction direction = Direction::upload) {
    for (std::size_t i = 0; i < count; ++i) {
      SlowClients::Transfer& transfer = transfers.emplace_back();
      transfer.client = client;
      transfer.direction = direction;
      transfer.sent_at = now += 1ms;
      pool.update(transfer, rate, server, now);
    }
  }

  void open_from_crowd(std::size_t count, std::uint64_t rate) {
    for (std::size_t i = 0; i < count; ++i) open(1, source(100 + i), rate);
  }

  Turn ask(Client client, Body body) {
    SlowClients::Transfer& transfer = transfers.emplace_back();
    transfer.client = client;
    const Turn turn = pool.admit(transfer, body, now);
    if (turn != Turn::listed) transfers.pop_back();
    return turn;
  }

  void pass(Nanos time, bool sheds_customers = false) {
    for (const Instant end = now + time; now < end;) {
      now += 250ms;
      for (SlowClients::Overdue& request : overdue) {
        pool.on_overdue(request, now);
        request.last_reported_at = now;
      }
      if (pool.review(sheds_customers, now)) {
        ++probes;
        pool.on_probe(probe_result, {&first_server}, now);
      }
      transfers.remove_if([this](SlowClients::Transfer& transfer) {
        if (!transfer.must_end) return false;
        pool.remove(transfer);
        return true;
      });
    }
  }

  // The upstream answers all that it had, and a new request too.
  void answer() {
    overdue.clear();
    pool.on_answer(now += 1s);
    pass(1500ms);
  }

  void leave_unanswered(std::size_t count, bool usual_time_is_known = true,
                        Client client = customer) {
    for (std::size_t i = 0; i < count; ++i)
      overdue.push_back({client, now += 1ms, usual_time_is_known});
  }

  std::size_t open_of(Client client) const {
    return static_cast<std::size_t>(std::ranges::count(
        transfers, client.key, [](const auto& transfer) { return transfer.client.key; }));
  }

  Instant now = Instant{} + 100h;
  SlowClients pool;
  Probe probe_result = Probe::none_answered;
  unsigned probes = 0;
  // Only the first leaves probes unanswered.
  const Backend first_server{Url::parse_server("unix:a"), {}};
  const Backend second_server{Url::parse_server("unix:b"), {}};
  const Backend* server = &first_server;  // of the next transfers
  std::list<SlowClients::Transfer> transfers;
  std::vector<SlowClients::Overdue> overdue;
};

TEST_F(SlowClientsTest, NothingIsEndedOrProbedWhileNoRequestIsOverdue) {
  open(50, source(1), 0);
  open(50, free_key, 0, Direction::download);
  pass(1min);
  EXPECT_EQ(transfers.size(), 100);
  EXPECT_EQ(probes, 0);
}

TEST_F(SlowClientsTest, OneSourcesSilentUploadsEndAndOnlyItIsRestrained) {
  open(10, source(1), 0);
  open(3, customer, brisk);
  leave_unanswered(1, false);
  pass(500ms);
  answer();
  EXPECT_EQ(open_of(source(1)), 0);
  EXPECT_EQ(open_of(customer), 3);
  EXPECT_EQ(ask(source(2), Body::arriving), Turn::free);
  EXPECT_EQ(ask(source(1), Body::arriving), Turn::wait);
  EXPECT_EQ(ask(source(1), Body::whole), Turn::free);
  EXPECT_EQ(ask(source(1), Body::must_stream), Turn::listed);
  EXPECT_EQ(ask(source(1), Body::must_stream), Turn::wait);
}

TEST_F(SlowClientsTest, WhileProbesAreAnsweredOnlyUploadsThatCrawlEndAndOnlyAfterALongStall) {
  probe_result = Probe::all_answered;
  open_from_crowd(10, 0);
  open(20, source(1), brisk);
  open(20, source(2), 0, Direction::download);
  open(3, customer, 0);
  leave_unanswered(20);
  pass(4s);
  EXPECT_EQ(transfers.size(), 53);
  pass(56s);
  EXPECT_EQ(transfers.size(), 43);
  EXPECT_EQ(ask(source(3), Body::arriving), Turn::free);
  EXPECT_LE(probes, 31);
}

TEST_F(SlowClientsTest, UploadsThatTakeTurnsOnAThinLineDoNotCrawl) {
  open(9, source(1), 0);
  open(1, source(1), brisk);
  answer();
  leave_unanswered(5);
  pass(4s, true);
  EXPECT_EQ(transfers.size(), 10);
}

TEST_F(SlowClientsTest, ACrowdsSilentUploadsEndAndThenAllAnonymousUploadsAreGathered) {
  open_from_crowd(20, 0);
  open(1, customer, brisk);
  leave_unanswered(1);
  pass(500ms);
  answer();
  EXPECT_EQ(transfers.size(), 1);
  EXPECT_EQ(ask(customer, Body::arriving), Turn::free);
  EXPECT_EQ(ask(source(1), Body::arriving), Turn::wait);
  EXPECT_EQ(ask(source(100), Body::must_stream), Turn::listed);
  EXPECT_EQ(ask(source(101), Body::must_stream), Turn::wait);
  EXPECT_EQ(ask(source(1), Body::must_stream), Turn::listed);
  // One that goes silent keeps its turn until someone else wants it.
  pass(2s);
  pool.update(transfers.back(), 0, server, now);
  pass(2s);
  EXPECT_EQ(open_of(source(1)), 1);
  EXPECT_EQ(ask(source(2), Body::must_stream), Turn::wait);
  pass(250ms);
  EXPECT_EQ(ask(source(2), Body::must_stream), Turn::listed);
}

TEST_F(SlowClientsTest, AsManyAsWereHarmlessOutlastAPauseButNotAHopelessStall) {
  open_from_crowd(200, brisk);
  open(30, free_key, brisk);
  answer();
  leave_unanswered(50);
  open(20, source(1), brisk);
  pass(4s);
  EXPECT_EQ(transfers.size(), 250);
  pass(5s);
  EXPECT_EQ(transfers.size(), 230);
  pass(10s);
  EXPECT_EQ(transfers.size(), 1);
}

TEST_F(SlowClientsTest, UploadsThatWaitForTheUpstreamAreNotBlamed) {
  open(20, source(1), std::nullopt);
  open(20, free_key, std::nullopt);
  leave_unanswered(5);
  pass(30s);
  EXPECT_EQ(transfers.size(), 40);
  // They may only be queued there behind others of their client's.
  open(8, source(1), 0);
  pass(2s);
  EXPECT_EQ(open_of(source(1)), 0);
  EXPECT_EQ(open_of(free_key), 20);
}

TEST_F(SlowClientsTest, DownloadsThatSeemedHarmlessExcuseNeitherUploadsNorALongStall) {
  open(25, source(1), 0, Direction::download);
  answer();
  open(8, source(2), brisk);
  leave_unanswered(1);
  pass(2s);
  EXPECT_EQ(open_of(source(2)), 0);
  EXPECT_EQ(open_of(source(1)), 25);
  pass(6s);
  EXPECT_TRUE(transfers.empty());
}

TEST_F(SlowClientsTest, OneStuckProcessAmongSeveralEndsOnlyTheTransfersOfThoseWhoHaveMany) {
  probe_result = Probe::some_unanswered;
  open(9, source(1), brisk);
  open(9, free_key, 0);
  open(9, customer, brisk);
  open(3, source(2), 0);
  server = &second_server;
  open(9, source(3), 0);
  leave_unanswered(1);
  pool.on_answer(now + 1s);
  pass(500ms);
  EXPECT_EQ(transfers.size(), 39);
  pass(20s);
  EXPECT_EQ(open_of(source(3)), 9);
  EXPECT_EQ(open_of(customer), 9);
  EXPECT_EQ(open_of(source(2)), 3);
  EXPECT_EQ(transfers.size(), 21);
}

TEST_F(SlowClientsTest, WithNoProbeOnlyThoseWhoCrawlAreEndedAndACrowdOnlyOnFirmEvidence) {
  probe_result = Probe::impossible;
  open(10, source(1), 0);
  open(10, source(2), brisk);
  open_from_crowd(10, 0);
  leave_unanswered(2, false);
  pass(20s);
  EXPECT_EQ(open_of(source(1)), 0);
  EXPECT_EQ(transfers.size(), 20);
  leave_unanswered(1, false);
  pass(20s);
  EXPECT_EQ(open_of(source(2)), 10);
  EXPECT_EQ(transfers.size(), 10);
}

TEST_F(SlowClientsTest, WithNoProbeDownloadsEndOnlyIfManyCrawlThroughALongStall) {
  probe_result = Probe::impossible;
  open(4, source(1), 0, Direction::download);
  open(3, source(2), 0, Direction::download);
  leave_unanswered(1);
  pass(4s);
  EXPECT_EQ(transfers.size(), 7);
  pass(30s);
  EXPECT_EQ(open_of(source(2)), 3);
  EXPECT_EQ(transfers.size(), 3);
}

TEST_F(SlowClientsTest, OfMovingUploadsOnlyTheExcessEndsAnonymousFirstAndThenTheHeaviests) {
  open(2, customer, brisk);
  open(4, free_key, brisk);
  answer();
  open(6, free_key, brisk);
  open(2, source(1), brisk);
  leave_unanswered(1);
  pass(500ms);
  EXPECT_EQ(open_of(source(1)), 0);
  EXPECT_EQ(open_of(free_key), 10);
  pass(5s);
  EXPECT_EQ(open_of(free_key), 4);
  EXPECT_EQ(open_of(customer), 2);
  EXPECT_EQ(ask(customer, Body::arriving), Turn::free);
  EXPECT_EQ(ask(free_key, Body::must_stream), Turn::wait);
}

TEST_F(SlowClientsTest, ACustomersMovingUploadsDoNotEndForAnonymousRequests) {
  open(10, free_key, brisk);
  leave_unanswered(10, true, source(1));
  pass(20s);
  EXPECT_EQ(transfers.size(), 10);
}

TEST_F(SlowClientsTest, ACustomersOnlyUploadNeverEndsWhileItMoves) {
  for (std::uint64_t key = 0; key < 10; ++key) open(1, {key, true}, brisk);
  leave_unanswered(10);
  pass(20s);
  EXPECT_EQ(transfers.size(), 10);
}

TEST_F(SlowClientsTest, SheddingOfCustomersEndsAnonymousUploadsThatCrawl) {
  open_from_crowd(7, 0);
  open(1, source(1), brisk);
  answer();
  EXPECT_EQ(transfers.size(), 8);
  pass(250ms, true);
  EXPECT_EQ(transfers.size(), 1);
}

TEST_F(SlowClientsTest, ASlowReaderLosesItsEarlierRequestsAndThenHasOneDownloadAtATime) {
  open(8, source(1), 0, Direction::download);
  const SlowClients::Overdue queued{source(1), now, true};
  leave_unanswered(1);
  pass(500ms);
  EXPECT_TRUE(transfers.empty());
  EXPECT_TRUE(pool.dismiss(queued, now));
  EXPECT_FALSE(pool.dismiss({source(1), now, true}, now));
  EXPECT_EQ(ask(source(2), Body::arriving), Turn::free);
  for (const bool is_second : {false, true}) {
    EXPECT_EQ(ask(source(1), Body::whole), Turn::listed);
    pool.update(transfers.back(), brisk, server, now);
    EXPECT_EQ(transfers.back().must_end, is_second);
  }
  EXPECT_EQ(ask(source(1), Body::whole), Turn::wait);
}

TEST_F(SlowClientsTest, ARestraintEndsAndIsLongerEachTimeThatTheClientReturns) {
  for (const Nanos expected : std::array<Nanos, 5>{1min, 4min, 16min, 1h, 1h}) {
    open(10, source(1), 0);
    leave_unanswered(1);
    pass(500ms);
    answer();
    pass(expected - 5s);
    EXPECT_EQ(ask(source(1), Body::arriving), Turn::wait);
    pass(5s);
    EXPECT_FALSE(pool.restrains_anyone());
  }
  // Nobody else pays for that.
  open(10, free_key, 0);
  leave_unanswered(1);
  pass(500ms);
  EXPECT_TRUE(pool.restrains_anyone());
  answer();
  pass(1min);
  EXPECT_FALSE(pool.restrains_anyone());
}

TEST_F(SlowClientsTest, ACrowdOfAnySizeLeavesRoomToRestrainACustomer) {
  open_from_crowd(2 * SlowClients::max_restrained, 0);
  open(10, {1, true}, 0);
  leave_unanswered(1);
  pass(4s);
  EXPECT_TRUE(transfers.empty());
  EXPECT_LE(pool.report().restrained, SlowClients::max_restrained);
  EXPECT_EQ(ask({1, true}, Body::arriving), Turn::wait);
  EXPECT_EQ(ask(source(100 + SlowClients::max_restrained), Body::arriving), Turn::wait);
}

}  // namespace
}  // namespace edgelimit::slow_clients_test
