#include "core/base/permutation.h"

#include <algorithm>
#include <numeric>

namespace nforge {

Permutation IdentityPermutation(int rank) {
  Permutation identity(rank);
  std::iota(identity.begin(), identity.end(), 0);
  return identity;
}

bool IsPermutation(const Dims& axes) {
  Dims sorted = axes;
  std::ranges::sort(sorted);
  return sorted == IdentityPermutation(Rank(axes));
}

Permutation Inverse(const Permutation& permutation) {
  Permutation inverse(permutation.size());
  for (int i = 0; i < Rank(permutation); ++i) inverse[permutation[i]] = i;
  return inverse;
}

Dims Permute(const Dims& values, const Permutation& permutation) {
  Dims result(permutation.size());
  for (int i = 0; i < Rank(permutation); ++i) result[i] = values[permutation[i]];
  return result;
}

bool SameMemoryOrder(const Shape& shape, const Permutation& a, const Permutation& b) {
  auto other = b.begin();
  for (const int64_t axis : a) {
    if (shape[axis] == 1) continue;
    while (shape[*other] == 1) ++other;
    if (*other++ != axis) return false;
  }
  return true;
}

bool IsContiguous(const Shape& shape, const Permutation& layout) {
  return SameMemoryOrder(shape, layout, IdentityPermutation(Rank(layout)));
}

std::optional<Permutation> LayoutAfterReshape(const Shape& from, const Permutation& layout,
                                              const Shape& to) {
  if (from == to) return layout;
  // Coalescing leaves the runs of axes that move as one. Each must be a run of whole axes of `to`.
  const Transposition runs = Coalesce({from, layout});
  if (Rank(runs.shape) < 2) return IdentityPermutation(Rank(to));
  Dims first_axis = {0};
  int axis = 0;
  for (const int64_t run_size : runs.shape) {
    int64_t size = 1;
    while (size < run_size) size *= to[axis++];
    if (size != run_size) return std::nullopt;
    first_axis.push_back(axis);
  }
  first_axis.back() = Rank(to);
  Permutation result;
  for (const int64_t run : runs.permutation) {
    for (int64_t i = first_axis[run]; i < first_axis[run + 1]; ++i) result.push_back(i);
  }
  // Of equivalent answers, this one spares convolutions a reshape.
  if (Rank(to) == 4 && SameMemoryOrder(to, result, ChannelsLast())) return ChannelsLast();
  return result;
}

Transposition Coalesce(const Transposition& transposition) {
  const Shape& shape = transposition.shape;
  // predecessor[a] is the axis above size 1 that comes just before a in the output.
  Dims predecessor(shape.size(), -1);
  int64_t previous = -1;
  for (const int64_t axis : transposition.permutation) {
    if (shape[axis] == 1) continue;
    predecessor[axis] = previous;
    previous = axis;
  }
  Transposition result;
  Dims run_started_by(shape.size(), -1);
  previous = -1;
  for (int axis = 0; axis < Rank(shape); ++axis) {
    if (shape[axis] == 1) continue;
    if (previous >= 0 && predecessor[axis] == previous) {
      result.shape.back() *= shape[axis];
    } else {
      run_started_by[axis] = Rank(result.shape);
      result.shape.push_back(shape[axis]);
    }
    previous = axis;
  }
  for (const int64_t axis : transposition.permutation) {
    if (run_started_by[axis] >= 0) result.permutation.push_back(run_started_by[axis]);
  }
  return result;
}

}  // namespace nforge
