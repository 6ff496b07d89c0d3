#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <vector>

#include "core/base/permutation.h"
#include "core/base/strided_copy.h"
#include "core/base/text.h"

namespace nforge {
namespace {

// The row-major index of each element, in the order in which `layout` stores them.
std::vector<int32_t> MemoryOrder(const Shape& shape, const Permutation& layout) {
  const Shape stored = Permute(shape, layout);
  const Dims strides = Permute(ContiguousStrides(shape), layout);
  std::vector<int32_t> order(NumElements(shape));
  for (int64_t i = 0; i < std::ssize(order); ++i) {
    int64_t rest = i;
    for (int axis = Rank(shape) - 1; axis >= 0; rest /= stored[axis--]) {
      order[i] += static_cast<int32_t>(rest % stored[axis] * strides[axis]);
    }
  }
  return order;
}

template <typename Visit>
void ForEachLayout(int rank, Visit visit) {
  Permutation layout = IdentityPermutation(rank);
  do {
    visit(layout);
  } while (std::ranges::next_permutation(layout).found);
}

TEST(Shape, ProductSaturates) {
  EXPECT_EQ(NumElements({int64_t{1} << 40, int64_t{1} << 40}), int64_t{1} << 62);
  EXPECT_EQ(NumElements({int64_t{1} << 40, int64_t{1} << 40, 0}), 0);
}

TEST(Shape, Broadcasts) {
  EXPECT_EQ(Broadcast({3, 1, 5}, {4, 1}), (Shape{3, 4, 5}));
  EXPECT_EQ(Broadcast({3, 2}, {3}), std::nullopt);
}

TEST(Permutation, CoalescingKeepsTheMovement) {
  const Shape shape = {2, 1, 3, 2, 4};
  ForEachLayout(5, [&](const Permutation& layout) {
    const Transposition move = Coalesce({shape, layout});
    EXPECT_EQ(MemoryOrder(move.shape, move.permutation), MemoryOrder(shape, layout));
    EXPECT_EQ(Rank(move.shape) < 2, IsContiguous(shape, layout));
  });
  EXPECT_EQ(Coalesce({{1, 3, 8, 8}, ChannelsLast()}).shape, (Shape{3, 64}));
}

TEST(Permutation, FindsALayoutAfterAReshapeWheneverThereIsOne) {
  const std::vector<Shape> shapes = {{24},      {2, 12},      {6, 4},       {2, 3, 4},
                                     {4, 3, 2}, {1, 6, 2, 2}, {2, 3, 1, 4}, {2, 3, 2, 2}};
  for (const Shape& from : shapes) {
    for (const Shape& to : shapes) {
      ForEachLayout(Rank(from), [&](const Permutation& layout) {
        const std::vector<int32_t> order = MemoryOrder(from, layout);
        bool exists = false;
        ForEachLayout(Rank(to),
                      [&](const Permutation& other) { exists |= MemoryOrder(to, other) == order; });
        const std::optional<Permutation> found = LayoutAfterReshape(from, layout, to);
        EXPECT_EQ(found.has_value(), exists) << ToString(from) << ToString(layout) << ToString(to);
        if (found) {
          EXPECT_EQ(MemoryOrder(to, *found), order);
        }
      });
    }
  }
}

TEST(StridedCopy, Transposes) {
  const Shape shape = {2, 300, 1, 3};
  std::vector<int32_t> in(NumElements(shape)), out(in.size());
  std::iota(in.begin(), in.end(), 0);
  ForEachLayout(4, [&](const Permutation& layout) {
    StridedCopy(reinterpret_cast<const char*>(in.data()), Permute(shape, layout),
                Permute(ContiguousStrides(shape), layout), 4, reinterpret_cast<char*>(out.data()));
    EXPECT_EQ(out, MemoryOrder(shape, layout));
  });
}

TEST(StridedCopy, TransposesBytesInTilesAndAtTheirEdges) {
  for (const Shape& shape : {Shape{3, 64, 3, 3}, Shape{2, 37, 1, 21}, Shape{16, 16, 2, 17}}) {
    std::vector<char> in(NumElements(shape)), out(in.size());
    for (size_t i = 0; i < in.size(); ++i) in[i] = static_cast<char>(i % 251);
    ForEachLayout(4, [&](const Permutation& layout) {
      StridedCopy(in.data(), Permute(shape, layout), Permute(ContiguousStrides(shape), layout), 1,
                  out.data());
      std::vector<char> expected;
      for (const auto index : MemoryOrder(shape, layout)) expected.push_back(in[index]);
      EXPECT_EQ(out, expected);
    });
  }
}

TEST(StridedCopy, Repeats) {
  std::string out(12, ' ');
  StridedCopy("ab", {2, 2, 3}, {0, 1, 0}, 1, out.data());
  EXPECT_EQ(out, "aaabbbaaabbb");
}

TEST(Text, EscapesWhatATerminalWouldObey) {
  EXPECT_EQ(Printable("a\x1b[2J\n\xc2\x9b\xff"), R"(a\x1b[2J\x0a\xc2\x9b\xff)");
  EXPECT_EQ(Printable("größe 模型"), "größe 模型");
  EXPECT_EQ(Printable("ééé", 3), "éé...");
}

}  // namespace
}  // namespace nforge
