#ifndef NFORGE_CORE_BASE_DISJOINT_SETS_H_
#define NFORGE_CORE_BASE_DISJOINT_SETS_H_

#include <algorithm>
#include <numeric>
#include <vector>

namespace nforge {

// Union-find over 0..size-1. A set is named by its smallest member.
class DisjointSets {
 public:
  explicit DisjointSets(size_t size) : parent_(size) {
    std::iota(parent_.begin(), parent_.end(), 0);
  }

  int Find(int member) {
    while (parent_[member] != member) member = parent_[member] = parent_[parent_[member]];
    return member;
  }

  void Join(int a, int b) {
    a = Find(a);
    b = Find(b);
    parent_[std::max(a, b)] = std::min(a, b);
  }

 private:
  std::vector<int> parent_;
};

}  // namespace nforge

#endif  // NFORGE_CORE_BASE_DISJOINT_SETS_H_
