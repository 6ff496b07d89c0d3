#include "core/base/shape.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace nforge {

int64_t Product(const Shape& shape, int begin, int end) {
  constexpr int64_t kSaturated = int64_t{1} << 62;
  int64_t product = 1;
  for (int axis = begin; axis < end; ++axis) {
    if (__builtin_mul_overflow(product, shape[axis], &product) || product > kSaturated) {
      product = kSaturated;
    }
  }
  return product;
}

Dims ContiguousStrides(const Shape& shape) {
  Dims strides(shape.size(), 1);
  for (int axis = Rank(shape) - 2; axis >= 0; --axis) {
    strides[axis] = strides[axis + 1] * shape[axis + 1];
  }
  return strides;
}

std::optional<Dims> ReshapedStrides(const Shape& from, const Dims& strides, const Shape& to) {
  // Evenly spaced runs of elements, as (count, stride), with the innermost last.
  std::vector<std::pair<int64_t, int64_t>> runs;
  for (int axis = 0; axis < Rank(from); ++axis) {
    if (from[axis] == 1) continue;
    if (!runs.empty() && runs.back().second == NumElements({from[axis], strides[axis]})) {
      runs.back() = {runs.back().first * from[axis], strides[axis]};
    } else {
      runs.emplace_back(from[axis], strides[axis]);
    }
  }
  Dims result(to.size(), 1);
  for (int axis = Rank(to) - 1; axis >= 0; --axis) {
    if (to[axis] <= 1) continue;
    if (runs.empty() || runs.back().first % to[axis] != 0) return std::nullopt;
    auto& [count, stride] = runs.back();
    result[axis] = std::exchange(stride, NumElements({stride, to[axis]}));
    count /= to[axis];
    if (count == 1) runs.pop_back();
  }
  return result;
}

Shape PadToRank(const Shape& shape, int rank) {
  Shape padded(std::max(rank - Rank(shape), 0), 1);
  padded.insert(padded.end(), shape.begin(), shape.end());
  return padded;
}

std::optional<Shape> Broadcast(const Shape& a, const Shape& b) {
  const int rank = std::max(Rank(a), Rank(b));
  Shape result = PadToRank(a, rank);
  const Shape other = PadToRank(b, rank);
  for (int axis = 0; axis < rank; ++axis) {
    if (result[axis] == 1) {
      result[axis] = other[axis];
    } else if (other[axis] != 1 && other[axis] != result[axis]) {
      return std::nullopt;
    }
  }
  return result;
}

std::string ToString(const Dims& dims) { return absl::StrCat("[", absl::StrJoin(dims, ", "), "]"); }

}  // namespace nforge
