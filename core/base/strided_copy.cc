#include "core/base/strided_copy.h"

#include <algorithm>
#include <cstring>

namespace nforge {
namespace {

struct Axis {
  int64_t size = 1;
  int64_t stride = 0;  // In bytes.
};

constexpr int kTile = 16;
using Row = char __attribute__((vector_size(kTile)));

// Reads 16 bytes from each of 16 places, and writes the first `rows` rows of their transpose.
void TransposeTile(const char* in, int64_t in_stride, int64_t rows, char* out, int64_t out_stride) {
  Row tile[kTile];
#pragma GCC unroll 16
  for (int i = 0; i < kTile; ++i) std::memcpy(&tile[i], in + i * in_stride, kTile);
  // Four perfect shuffles are a transposition.
#pragma GCC unroll 4
  for (int round = 0; round < 4; ++round) {
    Row next[kTile];
#pragma GCC unroll 8
    for (size_t i = 0; i < kTile / 2; ++i) {
      const Row a = tile[i], b = tile[i + kTile / 2];
      next[2 * i] =
          __builtin_shufflevector(a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
      next[2 * i + 1] = __builtin_shufflevector(a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29,
                                                14, 30, 15, 31);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kTile; ++i) tile[i] = next[i];
  }
#pragma GCC unroll 16
  for (int i = 0; i < kTile; ++i) {
    if (i < rows) std::memcpy(out + i * out_stride, &tile[i], kTile);
  }
}

// Copies the two innermost axes. `readable` bytes from `in` on exist. Columns go in blocks, so that
// a transposition reuses the cache lines that it has touched.
void CopyBytePlane(const char* in, int64_t readable, Axis rows, Axis columns, char* out) {
  if (columns.stride == 1) {
    for (int64_t r = 0; r < rows.size; ++r) {
      std::memcpy(out + r * columns.size, in + r * rows.stride, columns.size);
    }
    return;
  }
  int64_t begin = 0;
  if (rows.stride == 1 && rows.size >= 3) {
    const int64_t reach = (kTile - 1) * columns.stride + CeilDiv(rows.size, kTile) * kTile;
    for (; begin + kTile <= columns.size && begin * columns.stride + reach <= readable;
         begin += kTile) {
      for (int64_t r = 0; r < rows.size; r += kTile)
        TransposeTile(in + begin * columns.stride + r, columns.stride, rows.size - r,
                      out + r * columns.size + begin, columns.size);
    }
  }
  constexpr int64_t kBlock = 256;
  for (; begin < columns.size; begin += kBlock) {
    const int64_t end = std::min(begin + kBlock, columns.size);
    for (int64_t r = 0; r < rows.size; ++r) {
      const char* from = in + r * rows.stride;
      char* to = out + r * columns.size;
#pragma GCC unroll 8
      for (int64_t c = begin; c < end; ++c) to[c] = from[c * columns.stride];
    }
  }
}

void CopyWordPlane(const char* in, Axis rows, Axis columns, char* out) {
  // So many lines of the input stay in the cache while the rows use them up.
  constexpr int64_t kBlock = 64;
  for (int64_t begin = 0; begin < columns.size; begin += kBlock) {
    const int64_t end = std::min(begin + kBlock, columns.size);
    for (int64_t r = 0; r < rows.size; ++r) {
#pragma GCC unroll 8
      for (int64_t c = begin; c < end; ++c)
        std::memcpy(out + 4 * (r * columns.size + c), in + r * rows.stride + c * columns.stride, 4);
    }
  }
}

}  // namespace

void StridedCopy(const char* in, const Shape& shape, const Dims& strides, int element_bytes,
                 char* out) {
  if (NumElements(shape) == 0) return;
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
  // An element's bytes are one more axis, so that one routine serves every type. Words that are
  // not side by side have their own.
  const bool moves_words = element_bytes == 4 && axes.back().stride != 4;
  if (!moves_words) append({element_bytes, 1});

  const int outer = static_cast<int>(axes.size()) - 2;
  Dims index(outer, 0);
  int64_t offset = 0, extent = 1;
  for (const Axis& axis : axes) extent += (axis.size - 1) * std::max<int64_t>(axis.stride, 0);
  for (int axis = 0; axis >= 0;) {
    if (moves_words) {
      CopyWordPlane(in + offset, axes[outer], axes[outer + 1], out);
    } else {
      CopyBytePlane(in + offset, extent - offset, axes[outer], axes[outer + 1], out);
    }
    out += axes[outer].size * axes[outer + 1].size * (moves_words ? 4 : 1);
    for (axis = outer - 1; axis >= 0; --axis) {
      offset += axes[axis].stride;
      if (++index[axis] < axes[axis].size) break;
      offset -= axes[axis].stride * axes[axis].size;
      index[axis] = 0;
    }
  }
}

}  // namespace nforge
