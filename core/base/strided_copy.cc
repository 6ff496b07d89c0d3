#include "core/base/strided_copy.h"

#include <algorithm>
#include <cstring>

namespace nforge {
namespace {

struct Axis {
  int64_t size = 1;
  int64_t stride = 0;  // In bytes.
};

// Copies the two innermost axes. Columns go in blocks, so that a transposition reuses the cache
// lines that it has touched.
void CopyBytePlane(const char* in, Axis rows, Axis columns, char* out) {
  if (columns.stride == 1) {
    for (int64_t r = 0; r < rows.size; ++r) {
      std::memcpy(out + r * columns.size, in + r * rows.stride, columns.size);
    }
    return;
  }
  constexpr int64_t kBlock = 256;
  for (int64_t begin = 0; begin < columns.size; begin += kBlock) {
    const int64_t end = std::min(begin + kBlock, columns.size);
    for (int64_t r = 0; r < rows.size; ++r) {
      const char* from = in + r * rows.stride;
      char* to = out + r * columns.size;
#pragma GCC unroll 8
      for (int64_t c = begin; c < end; ++c) to[c] = from[c * columns.stride];
    }
  }
}

}  // namespace

void StridedCopy(const char* in, const Shape& shape, const Dims& strides, int element_bytes,
                 char* out) {
  if (NumElements(shape) == 0) return;
  // An element's bytes are one more axis, so that one routine serves every type.
  absl::InlinedVector<Axis, 10> axes(2);
  const auto append = [&axes](Axis axis) {
    if (axis.size == 1) return;
    if (axes.back().stride == axis.size * axis.stride) {
      axes.back() = {axes.back().size * axis.size, axis.stride};
    } else {
      axes.push_back(axis);
    }
  };
  for (int i = 0; i < Rank(shape); ++i) append({shape[i], strides[i] * element_bytes});
  append({element_bytes, 1});

  const int outer = static_cast<int>(axes.size()) - 2;
  Dims index(outer, 0);
  int64_t offset = 0;
  for (int axis = 0; axis >= 0;) {
    CopyBytePlane(in + offset, axes[outer], axes[outer + 1], out);
    out += axes[outer].size * axes[outer + 1].size;
    for (axis = outer - 1; axis >= 0; --axis) {
      offset += axes[axis].stride;
      if (++index[axis] < axes[axis].size) break;
      offset -= axes[axis].stride * axes[axis].size;
      index[axis] = 0;
    }
  }
}

}  // namespace nforge
