#include "core/ir/placement.h"

#include <gtest/gtest.h>

#include <random>

namespace nforge::core::ir {
namespace {

constexpr int64_t kAlignment = 16;

TEST(PlaceBlocks, NeverOverlapsBlocksThatAreNeededAtOnce) {
  std::mt19937 random(1);
  // The last size is beyond what is placed by size.
  for (const int count : {1, 5, 20, 20, 20, 100, 5500}) {
    std::vector<Lifetime> blocks(count);
    for (Lifetime& block : blocks) {
      block.first = static_cast<int>(random() % count);
      block.last = block.first + static_cast<int>(random() % 8);
      block.bytes = kAlignment * static_cast<int64_t>(1 + random() % 20);
    }
    const std::vector<int64_t> offsets = PlaceBlocks(blocks);
    for (int a = 0; a < count; ++a) {
      ASSERT_EQ(offsets[a] % kAlignment, 0);
      for (int b = 0; b < a; ++b) {
        if (blocks[a].last < blocks[b].first || blocks[b].last < blocks[a].first) continue;
        ASSERT_TRUE(offsets[a] + blocks[a].bytes <= offsets[b] ||
                    offsets[b] + blocks[b].bytes <= offsets[a])
            << count;
      }
    }
  }
}

TEST(PlaceBlocks, AChainNeedsTwoBlocks) {
  for (const int count : {10, 6000}) {
    std::vector<Lifetime> blocks(count);
    for (int i = 0; i < count; ++i) blocks[i] = {i, i + 1, 64};
    EXPECT_EQ(std::ranges::max(PlaceBlocks(blocks)), 64);
  }
}

}  // namespace
}  // namespace nforge::core::ir
