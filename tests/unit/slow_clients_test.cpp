#include "upstream/slow_clients.h"

#include <gtest/gtest.h>

#include <list>

namespace edgelimit::slow_clients_test {
namespace {

using Body = SlowClients::Body;
using Client = SlowClients::Client;
using Direction = SlowClients::Direction;
using Shedding = SlowClients::Shedding;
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
      pool.update(transfer, rate);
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

  void pass(Nanos time, Shedding shedding = Shedding::nobody) {
    for (const Instant end = now + time; now < end;) {
      now += 250ms;
      for (SlowClients::Overdue& request : overdue) {
        pool.on_overdue(request, now);
        request.last_reported_at = now;
      }
      pool.review(shedding, now);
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
  std::list<SlowClients::Transfer> transfers;
  std::vector<SlowClients::Overdue> overdue;
};

TEST_F(SlowClientsTest, NothingEndsWhileNoRequestIsOverdue) {
  open(50, source(1), 0);
  open(50, free_key, 0, Direction::download);
  pass(1min);
  EXPECT_EQ(transfers.size(), 100);
  EXPECT_FALSE(pool.restrains_anyone());
}

TEST_F(SlowClientsTest, ManySilentUploadsOfOneSourceEndAtTheFirstSignAndOnlyItIsRestrained) {
  open(10, source(1), 0);
  open(1, source(2), 0);
  open(3, customer, 0);
  leave_unanswered(1, false);
  pass(3s);
  EXPECT_EQ(open_of(source(1)), 0);
  EXPECT_EQ(transfers.size(), 4);
  EXPECT_EQ(ask(source(2), Body::arriving), Turn::free);
  EXPECT_EQ(ask(source(1), Body::arriving), Turn::wait);
  EXPECT_EQ(ask(source(1), Body::whole), Turn::free);
  EXPECT_EQ(ask(source(1), Body::large), Turn::listed);
  EXPECT_EQ(ask(source(1), Body::large), Turn::wait);
}

TEST_F(SlowClientsTest, UploadsThatTakeTurnsOnAThinLineDoNotCrawl) {
  open(9, source(1), 0);
  open(1, source(1), brisk);
  answer();
  leave_unanswered(5);
  pass(20s, Shedding::customers);
  EXPECT_EQ(transfers.size(), 10);
}

TEST_F(SlowClientsTest, ACrowdsSilentUploadsEndAndThenAllAnonymousUploadsAreGathered) {
  open_from_crowd(20, 0);
  open(2, customer, brisk);
  leave_unanswered(1);
  pass(250ms);
  answer();
  EXPECT_EQ(transfers.size(), 2);
  EXPECT_EQ(ask(customer, Body::arriving), Turn::free);
  EXPECT_EQ(ask(source(1), Body::arriving), Turn::wait);
  EXPECT_EQ(ask(source(1), Body::large), Turn::listed);
  EXPECT_EQ(ask(source(2), Body::large), Turn::listed);
  EXPECT_EQ(ask(source(3), Body::large), Turn::wait);
  // One that goes silent gives up its turn, with no further sign of trouble.
  pool.update(transfers.back(), 0);
  pass(250ms);
  EXPECT_EQ(ask(source(3), Body::large), Turn::listed);
}

TEST_F(SlowClientsTest, APauseOfAnUpstreamThatHadAnsweredBesideAsManyEndsNothing) {
  open_from_crowd(200, 0);
  open(30, free_key, brisk);
  answer();
  leave_unanswered(50);
  open(20, free_key, brisk);
  pass(4s);
  EXPECT_EQ(transfers.size(), 250);
}

TEST_F(SlowClientsTest, ALongStallEndsCrawlingUploadsEvenIfAsManyHadSeemedHarmless) {
  open_from_crowd(20, 0);
  open(20, free_key, 0);
  open(5, customer, brisk);
  open(5, source(1), 0, Direction::download);
  answer();
  leave_unanswered(1);
  pass(10s);
  EXPECT_EQ(open_of(customer), 5);
  EXPECT_EQ(transfers.size(), 10);
}

TEST_F(SlowClientsTest, SlowRequestsOfANewKindNeverEndAnUploadThatMoves) {
  open(20, source(1), brisk);
  open(20, customer, brisk);
  leave_unanswered(20, false);
  pass(1min);
  EXPECT_EQ(transfers.size(), 40);
}

TEST_F(SlowClientsTest, AnOverdueRequestThatOthersPassIsNoStall) {
  open_from_crowd(20, 0);
  leave_unanswered(5);
  pool.on_answer(now + 1ms);
  pass(20s);
  EXPECT_EQ(transfers.size(), 20);
}

TEST_F(SlowClientsTest, OfMovingUploadsOnlyTheExcessEndsAnonymousFirstAndThenTheHeaviests) {
  open(2, customer, brisk);
  open(4, free_key, brisk);
  answer();
  open(6, free_key, brisk);
  open(2, source(1), brisk);
  leave_unanswered(2);
  pass(250ms);
  EXPECT_EQ(open_of(source(1)), 0);
  EXPECT_EQ(open_of(free_key), 10);
  pass(10s);
  EXPECT_EQ(open_of(free_key), 4);
  EXPECT_EQ(open_of(customer), 2);
  EXPECT_EQ(ask(customer, Body::arriving), Turn::free);
  EXPECT_EQ(ask(free_key, Body::large), Turn::wait);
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
  pass(2s, Shedding::anonymous);
  EXPECT_EQ(transfers.size(), 8);
  pass(250ms, Shedding::customers);
  EXPECT_EQ(transfers.size(), 1);
}

TEST_F(SlowClientsTest, ASlowReaderLosesItsEarlierRequestsAndGetsOneAtATime) {
  open(8, source(1), 0, Direction::download);
  const SlowClients::Overdue queued{source(1), now, true};
  leave_unanswered(1);
  pass(250ms);
  EXPECT_TRUE(transfers.empty());
  EXPECT_TRUE(pool.on_overdue(queued, now));
  EXPECT_EQ(ask(source(2), Body::arriving), Turn::free);
  EXPECT_EQ(ask(source(1), Body::whole), Turn::listed);
  EXPECT_EQ(ask(source(1), Body::whole), Turn::wait);
  EXPECT_FALSE(pool.on_overdue({source(1), now, true}, now + 5s));
}

TEST_F(SlowClientsTest, ARestraintEndsAndIsLongerEachTimeThatTheClientReturns) {
  for (const Nanos expected : std::array<Nanos, 5>{1min, 4min, 16min, 1h, 1h}) {
    open(10, source(1), 0);
    leave_unanswered(1);
    pass(250ms);
    answer();
    pass(expected - 5s);
    EXPECT_EQ(ask(source(1), Body::arriving), Turn::wait);
    pass(5s);
    EXPECT_FALSE(pool.restrains_anyone());
  }
}

TEST_F(SlowClientsTest, ACrowdOfAnySizeLeavesRoomToRestrainACustomer) {
  open_from_crowd(2 * SlowClients::max_restrained, 0);
  open(10, {1, true}, 0);
  leave_unanswered(1);
  pass(3s);
  EXPECT_TRUE(transfers.empty());
  EXPECT_LE(pool.report().restrained, SlowClients::max_restrained);
  EXPECT_EQ(ask({1, true}, Body::arriving), Turn::wait);
  EXPECT_EQ(ask(source(100 + SlowClients::max_restrained), Body::arriving), Turn::wait);
}

}  // namespace
}  // namespace edgelimit::slow_clients_test
