#include <gtest/gtest.h>

#include <algorithm>
#include <latch>
#include <semaphore>

#include "host/pool/cores.h"
#include "host/pool/fair_pool.h"
#include "host/pool/quota.h"

namespace nforge::host {
namespace {

// The tenants' letters, in the order in which one thread runs what `post` gives it.
std::string Order(const std::function<void(const std::function<void(char, int, int)>&)>& post) {
  Observer observer;
  std::string order;
  std::latch started(1), posted(1);
  {
    FairPool pool("test", {1}, observer);
    pool.Post("gate", 0, [&] {
      started.count_down();
      posted.wait();
    });
    started.wait();
    post([&](char name, int priority, int count) {
      for (int i = 0; i < count; ++i)
        pool.Post(std::string(1, static_cast<char>(std::tolower(name))), priority,
                  [&order, name] { order += name; });
    });
    posted.count_down();
  }
  return order;
}

TEST(FairPool, OneTaskIsNotStarvedByAThousand) {
  const std::string order = Order([](const auto& post) {
    post('a', kMaxPriority, 1000);
    post('b', -kMaxPriority, 1);
  });
  EXPECT_LE(order.find('b'), 1);
}

TEST(FairPool, TenantsTakeTurns) {
  EXPECT_EQ(Order([](const auto& post) {
              post('a', 0, 4);
              post('b', 0, 2);
              post('c', 0, 2);
            }),
            "abcabcaa");
}

TEST(FairPool, PriorityOrdersATenantsTasksAndBuysAtMostTwiceTheTurns) {
  EXPECT_EQ(Order([](const auto& post) {
              post('a', 0, 2);
              post('A', 1, 2);
            }),
            "AAaa");
  const std::string order = Order([](const auto& post) {
    post('a', kMaxPriority, 100);
    post('b', 0, 100);
  });
  EXPECT_EQ(std::ranges::count(order.substr(0, 90), 'a'), 60);
}

TEST(FairPool, AFreeThreadGoesToWhoeverHasNone) {
  Observer observer;
  std::counting_semaphore<> started(0), finish(0);
  std::latch other_ran(1);
  FairPool pool("test", {2}, observer);
  for (int i = 0; i < 10; ++i) {
    pool.Post("a", kMaxPriority, [&] {
      started.release();
      finish.acquire();
    });
  }
  started.acquire();
  started.acquire();
  pool.Post("b", -kMaxPriority, [&] { other_ran.count_down(); });
  EXPECT_EQ(pool.load().waiting, 9);
  finish.release();
  other_ran.wait();
  finish.release(9);
}

// Tasks that run until the test ends.
class BusyPool {
 public:
  explicit BusyPool(const FairPool::Size& size) : pool_("test", size, observer_) {}
  ~BusyPool() { end_.count_down(); }

  bool Starts(const std::string& tenant, FairPool::Length length) {
    const int before = pool_.load().running;
    pool_.Post(tenant, 0, [this] { end_.wait(); }, length);
    return pool_.load().running > before;
  }

 private:
  Observer observer_;
  std::latch end_{1};
  FairPool pool_;
};

TEST(FairPool, SpareThreadsAreForThoseWhomAFloodShutsOut) {
  BusyPool pool({.threads = 2, .spare_threads = 2});
  EXPECT_TRUE(pool.Starts("flood", FairPool::kLong));
  EXPECT_TRUE(pool.Starts("flood", FairPool::kLong));
  EXPECT_FALSE(pool.Starts("flood", FairPool::kLong));
  EXPECT_TRUE(pool.Starts("b", FairPool::kLong));
  EXPECT_FALSE(pool.Starts("c", FairPool::kLong)) << "the last spare is for short tasks";
  EXPECT_TRUE(pool.Starts("c", FairPool::kShort));
  EXPECT_FALSE(pool.Starts("d", FairPool::kShort));
}

TEST(FairPool, ATenantsShortTaskPassesItsLongOnes) {
  BusyPool pool({.threads = 2, .spare_threads = 2});
  EXPECT_TRUE(pool.Starts("a", FairPool::kLong));
  EXPECT_TRUE(pool.Starts("b", FairPool::kLong));
  EXPECT_FALSE(pool.Starts("c", FairPool::kLong)) << "nobody has more than a turn";
  EXPECT_TRUE(pool.Starts("a", FairPool::kShort));
  EXPECT_FALSE(pool.Starts("a", FairPool::kShort));
}

TEST(FairPool, ATaskOnASpareCostsItsTenantNoTurn) {
  Observer observer;
  std::string order;
  std::latch posted(1), done(3);
  FairPool pool("test", {.threads = 1, .spare_threads = 2}, observer);
  pool.Post("b", 0, [&] { posted.wait(); }, FairPool::kLong);
  pool.Post("a", 0, [&] { done.wait(); });
  for (const std::string tenant : {"b", "b", "a"}) {
    const auto note = [&, tenant] {
      order += tenant;
      done.count_down();
    };
    pool.Post(tenant, 0, note, FairPool::kLong);
  }
  posted.count_down();
  done.wait();
  EXPECT_NE(order, "bba");
}

TEST(FairPool, ATenantRunsNoMoreThanItsLimit) {
  BusyPool pool({.threads = 8, .spare_threads = 2, .tasks_of_tenant = {1, {{"large", 2}}}});
  for (const auto& [tenant, starts] :
       {std::pair("a", true), {"a", false}, {"large", true}, {"large", true}, {"large", false}})
    EXPECT_EQ(pool.Starts(tenant, FairPool::kShort), starts) << tenant;
}

TEST(Cores, ALoneJobHasAllAndManyHaveNoMoreTogether) {
  Cores cores(8);
  const Cores::Seat first(cores, /*is_parallel=*/true);
  EXPECT_EQ(first.threads(), 8);
  {
    const Cores::Seat plain(cores, /*is_parallel=*/false), second(cores, /*is_parallel=*/true);
    EXPECT_EQ(std::tuple(first.threads(), plain.threads(), second.threads()), std::tuple(4, 1, 3));
  }
  EXPECT_EQ(first.threads(), 8);
}

TEST(Quota, AFloodLeavesRoomForOthersAndIsBounded) {
  Observer observer;
  Quota quota("queue", "jobs", 32, observer);
  std::vector<Reservation> held;
  const auto take = [&](const std::string& tenant) {
    absl::StatusOr<Reservation> reservation = quota.Reserve(tenant, 1);
    if (reservation.ok()) held.push_back(*reservation);
    return reservation.status();
  };
  while (take("flood").ok()) continue;
  EXPECT_EQ(quota.used(), 32);
  EXPECT_TRUE(RetryDelay(take("flood")));
  EXPECT_TRUE(take("small").ok());
  for (int i = 0; i < 100; ++i) take(std::to_string(i)).IgnoreError();
  EXPECT_EQ(quota.used(), 37);
  held.clear();
  EXPECT_EQ(quota.used(), 0);
}

TEST(Quota, WhatCanNeverFitIsNotRetried) {
  Observer observer;
  const absl::Status status = Quota("bytes", "bytes", 10, observer).Reserve("a", 11).status();
  EXPECT_TRUE(absl::IsResourceExhausted(status));
  EXPECT_FALSE(RetryDelay(status));
}

TEST(FairPool, OutlivesATaskThatRunsOutOfMemory) {
  class Errors : public Observer {
   public:
    void OnTaskError(std::string_view /*pool*/, const absl::Status& error) override {
      seen = error;
    }
    absl::Status seen;
  } errors;
  bool ran = false;
  {
    FairPool pool("test", {1}, errors);
    pool.Post("a", 0, [] { throw std::bad_alloc(); });
    pool.Post("a", 0, [&ran] { ran = true; });
  }
  EXPECT_TRUE(ran && absl::IsResourceExhausted(errors.seen));
}

}  // namespace

}  // namespace nforge::host
