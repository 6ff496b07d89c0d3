#include "core/ir/placement.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <optional>
#include <queue>
#include <set>
#include <utility>

namespace nforge::core::ir {
namespace {

using Block = Lifetime;

// Placing by size compares every pair of blocks.
constexpr size_t kMaxBlocksPlacedBySize = 5000;

template <typename Key>
std::vector<int> SortedIndices(const std::vector<Block>& blocks, Key key) {
  std::vector<int> order(blocks.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int index) { return key(blocks[index]); });
  return order;
}

// Each block in turn takes the lowest gap among those placed before it.
std::vector<int64_t> PlaceInOrder(const std::vector<Block>& blocks, const std::vector<int>& order) {
  std::vector<int64_t> offsets(blocks.size());
  std::vector<int> placed;  // By offset.
  for (const int index : order) {
    const Block& block = blocks[index];
    int64_t& offset = offsets[index];
    for (const int other : placed) {
      if (offsets[other] >= offset + block.bytes) break;
      if (block.Overlaps(blocks[other]))
        offset = std::max(offset, offsets[other] + blocks[other].bytes);
    }
    placed.insert(
        std::ranges::upper_bound(placed, offset, {}, [&](int other) { return offsets[other]; }),
        index);
  }
  return offsets;
}

// A quicker way for large programs: the steps are cut into periods, and a block is compared only
// with the blocks of its own periods. It gives up if too many blocks are alive at once.
std::optional<std::vector<int64_t>> PlaceInOrderByPeriods(const std::vector<Block>& blocks,
                                                          const std::vector<int>& order) {
  constexpr int64_t kMaxMeetings = 20'000'000;
  // The first step is -1.
  const auto period = [](int step) { return static_cast<size_t>(step + 1) / 32; };
  std::vector<int64_t> offsets(blocks.size());
  std::vector<std::vector<int>> placed;
  std::vector<std::pair<int64_t, int64_t>> taken;
  int64_t meetings = 0;
  for (const int index : order) {
    const Block& block = blocks[index];
    if (block.last < block.first) continue;
    placed.resize(std::max(placed.size(), period(block.last) + 1));
    taken.clear();
    for (size_t i = period(block.first); i <= period(block.last); ++i) {
      meetings += std::ssize(placed[i]) + 1;
      for (const int other : placed[i]) {
        const bool is_new = i == std::max(period(block.first), period(blocks[other].first));
        if (is_new && block.Overlaps(blocks[other]))
          taken.emplace_back(offsets[other], offsets[other] + blocks[other].bytes);
      }
      placed[i].push_back(index);
    }
    if (meetings > kMaxMeetings) return std::nullopt;
    std::ranges::sort(taken);
    for (const auto& [start, end] : taken) {
      if (start >= offsets[index] + block.bytes) break;
      offsets[index] = std::max(offsets[index], end);
    }
  }
  return offsets;
}

// An allocator that takes the tightest gap.
class Heap {
 public:
  int64_t Allocate(int64_t bytes) {
    const auto gap = gaps_by_size_.lower_bound({bytes, 0});
    if (gap == gaps_by_size_.end()) return std::exchange(top_, top_ + bytes);
    const auto [size, offset] = *gap;
    RemoveGap(offset);
    if (size > bytes) AddGap(offset + bytes, size - bytes);
    return offset;
  }

  void Free(int64_t offset, int64_t bytes) {
    if (gaps_.contains(offset + bytes)) bytes += RemoveGap(offset + bytes);
    const auto following = gaps_.lower_bound(offset);
    if (const auto before = following == gaps_.begin() ? gaps_.end() : std::prev(following);
        before != gaps_.end() && before->first + before->second == offset) {
      offset = before->first;
      bytes += RemoveGap(offset);
    }
    if (offset + bytes == top_) {
      top_ = offset;
    } else {
      AddGap(offset, bytes);
    }
  }

 private:
  void AddGap(int64_t offset, int64_t bytes) {
    gaps_.emplace(offset, bytes);
    gaps_by_size_.emplace(bytes, offset);
  }

  int64_t RemoveGap(int64_t offset) {
    const int64_t bytes = gaps_.extract(offset).mapped();
    gaps_by_size_.erase({bytes, offset});
    return bytes;
  }

  int64_t top_ = 0;
  std::map<int64_t, int64_t> gaps_;
  std::set<std::pair<int64_t, int64_t>> gaps_by_size_;
};

std::vector<int64_t> PlaceAsTheyCome(const std::vector<Block>& blocks) {
  std::vector<int64_t> offsets(blocks.size());
  Heap heap;
  std::priority_queue<std::pair<int, int>, std::vector<std::pair<int, int>>, std::greater<>> alive;
  for (const int index : SortedIndices(blocks, [](const Block& block) { return block.first; })) {
    for (; !alive.empty() && alive.top().first < blocks[index].first; alive.pop()) {
      heap.Free(offsets[alive.top().second], blocks[alive.top().second].bytes);
    }
    offsets[index] = heap.Allocate(blocks[index].bytes);
    alive.emplace(blocks[index].last, index);
  }
  return offsets;
}

}  // namespace

int64_t Extent(const std::vector<Lifetime>& blocks, const std::vector<int64_t>& offsets) {
  int64_t extent = 0;
  for (size_t i = 0; i < blocks.size(); ++i)
    extent = std::max(extent, offsets[i] + blocks[i].bytes);
  return extent;
}

std::vector<int64_t> PlaceBlocks(const std::vector<Lifetime>& blocks) {
  std::vector<int64_t> best = PlaceAsTheyCome(blocks);
  if (blocks.size() > kMaxBlocksPlacedBySize) return best;
  // No one order wins on every graph.
  using Key = std::pair<int64_t, int64_t> (*)(const Block&);
  constexpr Key kOrders[] = {
      [](const Block& b) { return std::pair<int64_t, int64_t>(-b.bytes, b.first); },
      [](const Block& b) { return std::pair<int64_t, int64_t>(-b.bytes, -b.last); },
      [](const Block& b) { return std::pair<int64_t, int64_t>(b.first - b.last, -b.bytes); },
  };
  for (const Key key : kOrders) {
    std::vector<int64_t> offsets = PlaceInOrder(blocks, SortedIndices(blocks, key));
    if (Extent(blocks, offsets) < Extent(blocks, best)) best = std::move(offsets);
  }
  return best;
}

int64_t ExtentOfLargestFirst(const std::vector<Lifetime>& blocks) {
  const std::vector<int> order = SortedIndices(blocks, [](const Block& b) { return -b.bytes; });
  if (const auto offsets = PlaceInOrderByPeriods(blocks, order)) return Extent(blocks, *offsets);
  return Extent(blocks, blocks.size() > kMaxBlocksPlacedBySize ? PlaceAsTheyCome(blocks)
                                                               : PlaceInOrder(blocks, order));
}

}  // namespace nforge::core::ir
