#include "core/evaluate/crew.h"

#include <gtest/gtest.h>

#include <numeric>
#include <vector>

namespace nforge::core::evaluate {
namespace {

TEST(Crew, KeepsToItsShareAndMergesInOrderAsThatChanges) {
  std::vector<int64_t> merged, in_order(400);
  std::iota(in_order.begin(), in_order.end(), 0);
  const Crew crew = {.threads = 4,
                     .share = [&merged] { return merged.size() / 100 % 2 == 0 ? 1 : 4; }};
  const auto merge = [&merged](int thread, int64_t piece) {
    EXPECT_TRUE(thread == 0 || piece >= 100) << piece;
    merged.push_back(piece);
  };
  EXPECT_TRUE(crew.Run(400, [](int, int64_t) {}, merge).ok());
  EXPECT_EQ(merged, in_order);
}

}  // namespace
}  // namespace nforge::core::evaluate
