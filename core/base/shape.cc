#include "core/base/shape.h"

#include <algorithm>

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
