#include "server/scheduler/scheduler.h"

#include <gtest/gtest.h>

#include <future>
#include <latch>
#include <stdexcept>

#include "core/import/graph_file.h"

namespace nforge {
namespace {

absl::StatusOr<Job> JobNamed(const std::string& name) {
  const auto graph =
      ParseGraphFile("nodes { name: '" + name +
                     "' input {} results { data_type: DATA_TYPE_INT8 } } outputs: '" + name + "'");
  return Job{*graph, {}};
}

std::future<absl::StatusOr<CompileResult>> Submit(Scheduler& scheduler,
                                                  std::function<absl::StatusOr<Job>()> load,
                                                  bool cancelled = false) {
  auto promise = std::make_shared<std::promise<absl::StatusOr<CompileResult>>>();
  scheduler.Submit(
      {std::move(load), [cancelled] { return cancelled; },
       [promise](absl::StatusOr<CompileResult> result) { promise->set_value(std::move(result)); }});
  return promise->get_future();
}

// Holds each compile at its end until it is released.
class Gate : public EngineObserver {
 public:
  void OnCompilation(double /*seconds*/) override {
    if (!closed) return;
    reached.count_down();
    released.wait();
  }

  std::atomic<bool> closed = false;
  std::latch reached{1};
  std::latch released{1};
};

TEST(Scheduler, AHitDoesNotWaitBehindACompile) {
  Gate gate;
  const Engine engine(*DiskCache::Open(std::filesystem::path(testing::TempDir()) / "hits"), gate);
  Scheduler scheduler(engine, 1, 4);
  ASSERT_FALSE(Submit(scheduler, [] { return JobNamed("a"); }).get()->cache_hit);
  gate.closed = true;
  auto slow = Submit(scheduler, [] { return JobNamed("b"); });
  gate.reached.wait();
  EXPECT_TRUE(Submit(scheduler, [] { return JobNamed("a"); }).get()->cache_hit);
  gate.released.count_down();
  EXPECT_TRUE(slow.get().ok());
}

TEST(Scheduler, RefusesWhenTheQueueIsFull) {
  EngineObserver observer;
  const Engine engine(std::nullopt, observer);
  std::latch released(1);
  Scheduler scheduler(engine, 1, 1);
  const auto held = [&released] {
    released.wait();
    return JobNamed("a");
  };
  auto running = Submit(scheduler, held), waiting = Submit(scheduler, held);
  EXPECT_TRUE(absl::IsResourceExhausted(Submit(scheduler, held).get().status()));
  released.count_down();
  EXPECT_TRUE(running.get().ok());
  EXPECT_TRUE(waiting.get().ok());
}

TEST(Scheduler, AnswersEveryFailure) {
  EngineObserver observer;
  const Engine engine(std::nullopt, observer);
  Scheduler scheduler(engine, 1, 4);
  EXPECT_TRUE(
      absl::IsCancelled(Submit(scheduler, [] { return JobNamed("a"); }, true).get().status()));
  EXPECT_TRUE(absl::IsResourceExhausted(
      Submit(scheduler, []() -> Job { throw std::bad_alloc(); }).get().status()));
  EXPECT_TRUE(absl::IsInternal(
      Submit(scheduler, []() -> Job { throw std::logic_error("bug"); }).get().status()));
  EXPECT_TRUE(Submit(scheduler, [] { return JobNamed("a"); }).get().ok());
}

}  // namespace
}  // namespace nforge
