#include "server/scheduler/scheduler.h"

#include <gtest/gtest.h>

#include <atomic>
#include <future>
#include <random>
#include <stdexcept>
#include <thread>

#include "absl/strings/str_cat.h"

namespace nforge::server {
namespace {

namespace v1 = neutron::v1;
using std::chrono::seconds;
using Step = absl::StatusOr<std::optional<CompileResult>>;

void WaitUntil(const std::function<bool()>& holds) {
  while (!holds()) std::this_thread::sleep_for(std::chrono::microseconds(200));
}

// What a test sees of a task, and how it steers it.
struct Probe {
  std::atomic<int> runs = 0;
  std::atomic<bool> may_finish = true;
  std::atomic<bool> saw_cancellation = false;
  std::atomic<int> alive = 0;
  bool converts = false;
  std::promise<std::function<void()>> waits;
  std::function<void()> on_run = [] {};
};

class FakeTask final : public host::Task {
 public:
  explicit FakeTask(Probe& probe) : probe_(probe) { ++probe_.alive; }
  ~FakeTask() override { --probe_.alive; }

  Step Run(const std::function<absl::Status()>& check, const Progress& /*progress*/) override {
    probe_.on_run();
    if (probe_.runs++ == 0 && probe_.converts) return std::nullopt;
    WaitUntil([&] { return probe_.may_finish || (probe_.saw_cancellation = !check().ok()); });
    return check().ok() ? Step(CompileResult()) : check();
  }

  void WhenReady(std::function<void()> ready) override { probe_.waits.set_value(std::move(ready)); }

 private:
  Probe& probe_;
};

class Watcher final : public JobWatcher {
 public:
  void OnStatus(const v1::Job& /*status*/) override { ++statuses; }
  void OnDone(absl::StatusOr<CompileResult> result) override { done_.set_value(std::move(result)); }

  absl::StatusOr<CompileResult> Wait() { return done_.get_future().get(); }

  std::atomic<int> statuses = 0;

 private:
  std::promise<absl::StatusOr<CompileResult>> done_;
};

class SchedulerTest : public testing::Test {
 protected:
  Scheduler::Submission Job(const std::string& id, const std::string& key,
                            const std::string& tenant = "a") {
    v1::Job facts;
    facts.set_id(id);
    facts.set_cache_key(key);
    return {.facts = facts,
            .tenant = tenant,
            .personalize = [id](CompileResult& result) { result.report.set_graph_name(id); },
            .keep = [this](const CompileResult&) { ++kept_; }};
  }

  std::shared_ptr<Watcher> Submit(const Scheduler::Submission& job, Probe& probe) {
    auto watcher = std::make_shared<Watcher>();
    if (const absl::Status status =
            scheduler_.Submit(job, watcher, std::make_unique<FakeTask>(probe));
        !status.ok())
      watcher->OnDone(status);
    return watcher;
  }

  void Leave(std::shared_ptr<Watcher>& watcher, const std::string& id) {
    const std::weak_ptr<Watcher> weak = std::exchange(watcher, nullptr);
    WaitUntil([&] { return weak.expired(); });
    scheduler_.Unwatch(id);
  }

  void Pass(Clock::duration time) {
    now_ = now_.load() + time;
    scheduler_.Tick();
  }

  host::Observer observer_;
  Probe held_ = {.may_finish = false};
  Probe quick_;
  std::atomic<int> kept_ = 0;
  std::atomic<Clock::time_point> now_;
  Scheduler scheduler_{{1}, 4, observer_, [this] { return now_.load(); }};
};

TEST_F(SchedulerTest, IdenticalRequestsRunOnceAndEachGetsItsOwnResult) {
  std::vector<std::shared_ptr<Watcher>> watchers(200);
  for (int i = 0; i < 200; ++i) watchers[i] = Submit(Job(absl::StrCat(i), "key"), held_);
  EXPECT_EQ(scheduler_.List("a").at(0).sharers(), 200);
  held_.may_finish = true;
  for (int i = 0; i < 200; ++i)
    EXPECT_EQ(watchers[i]->Wait()->report.graph_name(), absl::StrCat(i));
  EXPECT_EQ(held_.runs, 1);
}

TEST_F(SchedulerTest, TenantsShareNothing) {
  const auto first = Submit(Job("1", "key"), held_);
  EXPECT_FALSE(scheduler_.Join(Job("2", "key", "b"), nullptr));
  EXPECT_FALSE(scheduler_.Watch("b", "1", first));
  EXPECT_FALSE(scheduler_.Cancel("b", "1"));
  held_.may_finish = true;
  EXPECT_TRUE(first->Wait().ok());
  EXPECT_TRUE(scheduler_.List("b").empty());
  EXPECT_EQ(scheduler_.List("a").at(0).code(), "OK");
}

TEST_F(SchedulerTest, WorkIsCancelledOnlyWhenItsLastJobEnds) {
  auto first = Submit(Job("1", "key"), held_), second = Submit(Job("2", "key"), held_);
  WaitUntil([this] { return held_.runs == 1; });
  EXPECT_TRUE(scheduler_.Cancel("a", "1"));
  EXPECT_TRUE(absl::IsCancelled(first->Wait().status()));
  auto third = std::make_shared<Watcher>();
  ASSERT_TRUE(scheduler_.Join(Job("3", "key"), third));
  Leave(second, "2");
  EXPECT_FALSE(held_.saw_cancellation);
  Leave(third, "3");
  WaitUntil([this] { return held_.alive == 0; });
  EXPECT_TRUE(held_.saw_cancellation);
  EXPECT_TRUE(Submit(Job("4", "key"), quick_)->Wait().ok());
}

TEST_F(SchedulerTest, AJobLingersForItsClient) {
  Scheduler::Submission job = Job("1", "key");
  job.options.set_linger_seconds(5);
  auto watcher = Submit(job, held_);
  Leave(watcher, "1");
  Pass(seconds(4));
  watcher = std::make_shared<Watcher>();
  ASSERT_TRUE(scheduler_.Watch("a", "1", watcher));
  Pass(seconds(60));
  EXPECT_GE(watcher->statuses, 2);
  Leave(watcher, "1");
  Pass(seconds(5));
  EXPECT_EQ(scheduler_.List("a").at(0).code(), "CANCELLED");
}

TEST_F(SchedulerTest, ADetachedJobsResultIsKept) {
  Scheduler::Submission job = Job("1", "key");
  job.options.set_detach(true);
  auto watcher = Submit(job, held_);
  Leave(watcher, "1");
  Pass(seconds(1000));
  held_.may_finish = true;
  WaitUntil([this] { return scheduler_.List("a").at(0).code() == "OK"; });
  EXPECT_EQ(kept_, 1);
}

TEST_F(SchedulerTest, EachJobHasItsOwnDeadline) {
  Scheduler::Submission early = Job("1", "key"), late = Job("2", "key");
  early.deadline = Clock::time_point(seconds(1));
  late.deadline = Clock::time_point(seconds(2));
  const auto first = Submit(early, held_), second = Submit(late, held_);
  WaitUntil([this] { return held_.runs == 1; });
  Pass(seconds(1));
  EXPECT_TRUE(absl::IsDeadlineExceeded(first->Wait().status()));
  EXPECT_EQ(scheduler_.List("a").at(0).stage(), v1::JOB_STAGE_COMPILING);
  Pass(seconds(1));
  EXPECT_TRUE(absl::IsDeadlineExceeded(second->Wait().status()));
  WaitUntil([this] { return held_.saw_cancellation.load(); });
}

TEST_F(SchedulerTest, AFullQueueRefusesNewWorkButNotAMergeOrAnotherTenant) {
  std::vector<std::shared_ptr<Watcher>> watchers(4);
  for (int i = 0; i < 4; ++i) watchers[i] = Submit(Job(absl::StrCat(i), absl::StrCat(i)), held_);
  EXPECT_TRUE(host::RetryDelay(Submit(Job("4", "4"), held_)->Wait().status()));
  watchers.push_back(Submit(Job("5", "3"), held_));
  watchers.push_back(Submit(Job("6", "6", "b"), held_));
  held_.may_finish = true;
  for (const auto& watcher : watchers) EXPECT_TRUE(watcher->Wait().ok());
}

TEST_F(SchedulerTest, AnUrgentRequestPullsTheWorkThatItJoinsAhead) {
  const auto running = Submit(Job("0", "0"), held_);
  WaitUntil([this] { return held_.runs == 1; });
  Probe overtaken = {.on_run = [this] { EXPECT_EQ(quick_.runs, 1); }};
  const auto first = Submit(Job("1", "1"), overtaken), second = Submit(Job("2", "2"), quick_);
  Scheduler::Submission urgent = Job("3", "2");
  urgent.options.set_priority(1);
  ASSERT_TRUE(scheduler_.Join(urgent, nullptr));
  held_.may_finish = true;
  EXPECT_TRUE(first->Wait().ok());
  EXPECT_TRUE(second->Wait().ok());
  EXPECT_EQ(quick_.runs, 1);
}

TEST_F(SchedulerTest, WaitingForTheConverterHoldsNoWorker) {
  Probe converting = {.converts = true};
  const auto slow = Submit(Job("1", "1"), converting);
  const std::function<void()> ready = converting.waits.get_future().get();
  EXPECT_TRUE(Submit(Job("2", "2"), quick_)->Wait().ok());
  ready();
  EXPECT_TRUE(slow->Wait().ok());
}

TEST_F(SchedulerTest, AnExceptionIsAnAnswer) {
  Probe hungry = {.on_run = [] { throw std::bad_alloc(); }},
        buggy = {.on_run = [] { throw std::logic_error("bug"); }};
  EXPECT_TRUE(absl::IsResourceExhausted(Submit(Job("1", "1"), hungry)->Wait().status()));
  EXPECT_TRUE(absl::IsInternal(Submit(Job("2", "1"), buggy)->Wait().status()));
  EXPECT_TRUE(Submit(Job("3", "1"), quick_)->Wait().ok());
}

TEST_F(SchedulerTest, EveryJobIsAnsweredOnceInAStorm) {
  std::atomic<int> results = 0;
  std::vector<std::jthread> clients(8);
  for (int client = 0; client < 8; ++client) {
    clients[client] = std::jthread([&, client] {
      std::mt19937 random(client);
      for (int i = 0; i < 500; ++i) {
        const std::string id = absl::StrCat(client, " ", i), tenant = absl::StrCat(client % 2);
        Scheduler::Submission job = Job(id, absl::StrCat(random() % 4), tenant);
        job.options.set_priority(static_cast<int>(random() % 3));
        auto watcher = Submit(job, quick_);
        if (i % 3 == 0) scheduler_.Cancel(tenant, id);
        if (i % 7 == 0) Pass(seconds(1));
        if (i % 5 == 0) {
          Leave(watcher, id);
        } else if (const absl::StatusOr<CompileResult> result = watcher->Wait(); result.ok()) {
          EXPECT_EQ(result->report.graph_name(), id);
          ++results;
        }
      }
    });
  }
  clients.clear();
  EXPECT_GT(results, 100);
  WaitUntil([this] { return quick_.alive == 0 && scheduler_.queued() == 0; });
}

}  // namespace

}  // namespace nforge::server
