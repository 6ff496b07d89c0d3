#include "host/converter/converter_pool.h"

#include <gtest/gtest.h>

#include <fstream>
#include <future>
#include <random>
#include <thread>

#include "core/base/sha256.h"

namespace nforge::host {
namespace {

namespace fs = std::filesystem;

// The converter copies its input, and this takes any output.
class Trusting final : public ConverterGuard {
  ProcessLimits Confined(const Converter& /*converter*/, ProcessLimits limits) const override {
    return limits;
  }
  absl::Status CheckOutput(const SharedBytes& /*model*/, const ConverterSettings& /*settings*/,
                           const std::string& /*version*/, core::Conversion& /*conversion*/,
                           const std::function<absl::Status()>& /*check*/) override {
    return absl::OkStatus();
  }
};

class ConverterPoolTest : public testing::Test {
 protected:
  void SetUp() override {
    fs::create_directories(folder_);
    std::ofstream(converter_.executable)
        << "#!/bin/sh\ncat input.tflite >>" << folder_ / "runs" << "\nwhile [ -e "
        << folder_ / "hold" << " ]; do sleep 0.01; done\ncp input.tflite output.tflite\n";
    fs::permissions(converter_.executable, fs::perms::owner_all);
  }

  ConverterPool::Order OrderWith(int priority) const {
    ConverterPool::Order order = {.converter = &converter_, .tenant = "a"};
    order.job.set_priority(priority);
    return order;
  }

  ConverterPool::Batch Convert(ConverterPool& pool, char model, int priority = 0) const {
    return pool.Convert(OrderWith(priority), std::array{SharedBytes(std::string(1, model))});
  }

  static std::string Await(const ConverterPool::Batch& batch) {
    const auto done = std::make_shared<std::promise<void>>();
    batch.WhenDone([done] { done->set_value(); });
    done->get_future().wait();
    return std::string(batch.Results().value().at(0).model.view());
  }

  std::string Runs() const {
    return std::string(ReadFile(folder_ / "runs", 1 << 20).value_or(SharedBytes()).view());
  }

  const fs::path folder_ = fs::path(testing::TempDir()) / RandomName();
  const Converter converter_ = {.executable = folder_ / "converter"};
  Observer observer_;
  Trusting guard_;
  const std::unique_ptr<Cache> cache_ = Cache::Open({}, observer_).value();
  Claims claims_{nullptr};
};

TEST_F(ConverterPoolTest, AnUrgentJobMovesTheRunThatItJoinsAhead) {
  ConverterPool pool({1}, {}, &guard_, *cache_, claims_, observer_);
  std::ofstream(folder_ / "hold").close();
  std::vector<ConverterPool::Batch> batches = {Convert(pool, 'a')};
  while (Runs().empty()) std::this_thread::yield();
  for (const char model : {'b', 'c', 'd'}) batches.push_back(Convert(pool, model));
  batches.push_back(Convert(pool, 'd', 50));
  batches[2].Raise(10);
  fs::remove(folder_ / "hold");
  for (const ConverterPool::Batch& batch : batches) Await(batch);
  EXPECT_EQ(Runs(), "adcb");
}

TEST_F(ConverterPoolTest, ThreadsThatMergeLeaveAndEvictGetTheirOwnModels) {
  ConverterPool pool({3}, {}, &guard_, *cache_, claims_, observer_);
  std::vector<std::jthread> threads(6);
  for (size_t seed = 0; seed < threads.size(); ++seed) {
    threads[seed] = std::jthread([&, seed] {
      std::mt19937 random(seed);
      for (int i = 0; i < 40; ++i) {
        const std::string model(1, static_cast<char>('a' + random() % 6));
        const ConverterPool::Batch batch =
            Convert(pool, model[0], static_cast<int>(random() % 100));
        batch.Raise(static_cast<int>(random() % 100));
        if (random() % 3 == 0) continue;
        EXPECT_EQ(Await(batch), model);
        if (random() % 2 == 0) {
          EXPECT_TRUE(pool.Evict(OrderWith(0), HexSha256(model)).ok());
        }
      }
    });
  }
  threads.clear();
  EXPECT_GT(Runs().size(), 6);
  EXPECT_LT(Runs().size(), 6 * 40);
}

}  // namespace
}  // namespace nforge::host
