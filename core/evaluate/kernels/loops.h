#ifndef NFORGE_CORE_EVALUATE_KERNELS_LOOPS_H_
#define NFORGE_CORE_EVALUATE_KERNELS_LOOPS_H_

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "core/base/shape.h"

namespace nforge::core::evaluate {

// Walks N tensors that broadcast to one shape, a row at a time. Axes are merged where they can be,
// so that the rows are long.
template <size_t N>
class BroadcastRows {
 public:
  using Offsets = std::array<int64_t, N>;

  BroadcastRows(const Shape& whole, const std::array<Shape, N>& shapes) {
    std::array<Shape, N> padded;
    for (size_t i = 0; i < N; ++i) padded[i] = PadToRank(shapes[i], Rank(whole));
    for (int axis = 0; axis < Rank(whole); ++axis) {
      if (whole[axis] == 1) continue;
      Axis next = {whole[axis]};
      bool continues = !axes_.empty();
      for (size_t i = 0; i < N; ++i) {
        next.strides[i] = padded[i][axis] == 1 ? 0 : Product(padded[i], axis + 1, Rank(whole));
        continues = continues && axes_.back().strides[i] == next.strides[i] * next.size;
      }
      if (continues) {
        axes_.back() = {axes_.back().size * next.size, next.strides};
      } else {
        axes_.push_back(next);
      }
    }
    if (axes_.empty()) axes_.push_back({1});
  }

  int64_t length() const { return axes_.back().size; }
  // 1, or 0 if the tensor has one value for the whole row.
  int step(size_t tensor) const { return static_cast<int>(axes_.back().strides[tensor]); }

  // `visit` gets where a row starts in the whole, and in each tensor.
  template <typename Visit>
  void ForEach(Visit visit) const {
    const int outer = static_cast<int>(axes_.size()) - 1;
    Dims index(outer);
    Offsets offsets = {};
    for (int64_t start = 0, axis = 0; axis >= 0; start += length()) {
      visit(start, offsets);
      for (axis = outer - 1; axis >= 0; --axis) {
        const bool wraps = ++index[axis] == axes_[axis].size;
        for (size_t i = 0; i < N; ++i)
          offsets[i] += axes_[axis].strides[i] * (wraps ? 1 - axes_[axis].size : 1);
        if (!wraps) break;
        index[axis] = 0;
      }
    }
  }

 private:
  struct Axis {
    int64_t size = 1;
    Offsets strides = {};
  };
  std::vector<Axis> axes_;
};

// Writes `in` into the middle of the larger `out`, with `before` elements ahead of it on each axis
// and `value` all around. `copy` moves each run of elements.
template <typename T, typename Copy>
void PadInto(const T* in, const Shape& shape, const Dims& before, const Shape& padded, T value,
             T* out, Copy copy, int axis = 0) {
  if (std::equal(shape.begin() + axis, shape.end(), padded.begin() + axis))
    return copy(in, Product(shape, axis, Rank(shape)), out);
  const int64_t from = Product(shape, axis + 1, Rank(shape)),
                to = Product(padded, axis + 1, Rank(shape));
  out = std::fill_n(out, before[axis] * to, value);
  if (from == to) {
    copy(in, shape[axis] * from, out);
  } else {
    for (int64_t i = 0; i < shape[axis]; ++i)
      PadInto(in + i * from, shape, before, padded, value, out + i * to, copy, axis + 1);
  }
  std::fill_n(out + shape[axis] * to, (padded[axis] - before[axis] - shape[axis]) * to, value);
}

inline constexpr auto kPlainCopy = []<typename T>(const T* in, int64_t count, T* out) {
  std::copy_n(in, count, out);
};

}  // namespace nforge::core::evaluate

#endif  // NFORGE_CORE_EVALUATE_KERNELS_LOOPS_H_
