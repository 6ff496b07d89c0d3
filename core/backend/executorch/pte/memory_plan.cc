#include "core/backend/executorch/pte/memory_plan.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <queue>
#include <set>

namespace nforge::core::pte {
namespace {

// Placing by size compares every pair of blocks.
constexpr size_t kMaxBlocksPlacedBySize = 3000;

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

int64_t Extent(const std::vector<Block>& blocks, const std::vector<int64_t>& offsets) {
  int64_t extent = 0;
  for (size_t i = 0; i < blocks.size(); ++i)
    extent = std::max(extent, offsets[i] + blocks[i].bytes);
  return extent;
}

}  // namespace

std::vector<int64_t> PlaceBlocks(const std::vector<Block>& blocks) {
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

int64_t ExtentOfLargestFirst(const std::vector<Block>& blocks) {
  if (blocks.size() > kMaxBlocksPlacedBySize) return Extent(blocks, PlaceAsTheyCome(blocks));
  return Extent(
      blocks, PlaceInOrder(blocks, SortedIndices(blocks, [](const Block& b) { return -b.bytes; })));
}

void PlanMemory(Program& program) {
  const int end = static_cast<int>(program.instructions.size());
  ir::Liveness liveness(program.storages.size(), end);
  const auto use = [&](const auto& self, ValueId id, int step) -> void {
    if (const auto* list = std::get_if<TensorList>(&program.values[id])) {
      for (const ValueId item : list->items) {
        if (item >= 0) self(self, item, step);
      }
    } else if (const auto* tensor = std::get_if<Tensor>(&program.values[id])) {
      // A call does not say which of its arguments it writes.
      liveness.Write(tensor->storage, step);
      liveness.Read(tensor->storage, step);
    }
  };
  for (const ValueId id : program.inputs) use(use, id, -1);
  for (int step = 0; step < end; ++step) {
    for (const ValueId id : program.instructions[step].arguments) use(use, id, step);
  }
  for (const ValueId id : program.outputs) use(use, id, end);

  std::vector<Block> blocks;
  std::vector<Storage*> planned;
  for (int i = 0; i < std::ssize(program.storages); ++i) {
    Storage& storage = program.storages[i];
    if (storage.kind == Storage::kConstant) continue;
    Block block = storage.kind == Storage::kState ? Block{-1, end} : liveness[i];
    // An empty tensor still needs an address inside the buffer.
    block.bytes = CeilDiv(std::max<int64_t>(storage.bytes, 1), kAlignment) * kAlignment;
    blocks.push_back(block);
    planned.push_back(&storage);
  }
  const std::vector<int64_t> offsets = PlaceBlocks(blocks);
  for (size_t i = 0; i < offsets.size(); ++i) planned[i]->offset = offsets[i];
  program.planned_bytes = Extent(blocks, offsets);
}

}  // namespace nforge::core::pte
