#ifndef NFORGE_CORE_BASE_ADJACENCY_H_
#define NFORGE_CORE_BASE_ADJACENCY_H_

#include <numeric>
#include <span>
#include <utility>
#include <vector>

namespace nforge {

// For each of the keys 0..size-1, a list of integers, all in one array.
class Adjacency {
 public:
  using Edges = std::vector<std::pair<int, int>>;

  Adjacency() = default;

  // Each edge is a key and an entry of its list. The lists keep the edges' order.
  Adjacency(size_t size, const Edges& edges) : starts_(size + 2), entries_(edges.size()) {
    for (const auto& [key, entry] : edges) ++starts_[key + 2];
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    for (const auto& [key, entry] : edges) entries_[starts_[key + 1]++] = entry;
    starts_.pop_back();
  }

  int size() const { return static_cast<int>(starts_.size()) - 1; }

  std::span<const int> operator[](int key) const {
    return {entries_.data() + starts_[key], entries_.data() + starts_[key + 1]};
  }

 private:
  std::vector<int> starts_ = {0};
  std::vector<int> entries_;
};

}  // namespace nforge

#endif  // NFORGE_CORE_BASE_ADJACENCY_H_
