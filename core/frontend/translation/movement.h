#ifndef NFORGE_CORE_FRONTEND_TRANSLATION_MOVEMENT_H_
#define NFORGE_CORE_FRONTEND_TRANSLATION_MOVEMENT_H_

#include <span>
#include <vector>

#include "core/frontend/translation/graph_writer.h"

namespace nforge::core {

// Calls that only move values. Each checks its arguments, works out the result's shape, and adds
// nothing if nothing would change.

Ref Reshape(GraphWriter& g, Ref x, const Shape& shape);
Ref Transpose(GraphWriter& g, Ref x, const Permutation& order);
// Moves one axis, and keeps the others in order.
Ref MoveAxis(GraphWriter& g, Ref x, int from, int to);
// The step may be negative.
Ref Slice(GraphWriter& g, Ref x, int axis, int64_t start, int64_t count, int64_t step = 1);
// The elements at `indices` of an axis, which count from the end if they are negative.
Ref Take(GraphWriter& g, Ref x, int axis, Dims indices);
// As NumPy's take: the axis is replaced by the shape of the indices.
Ref Gather(GraphWriter& g, Ref x, int axis, const Dims& indices, const Shape& shape_of_indices);
std::vector<Ref> Split(GraphWriter& g, Ref x, int axis, const Dims& sizes);
Ref Concat(GraphWriter& g, const std::vector<Ref>& parts, int axis);
Ref Expand(GraphWriter& g, Ref x, const Shape& shape);
Ref Tile(GraphWriter& g, Ref x, const Dims& repeats);
// `mode` is PyTorch's. Negative amounts cut.
Ref Pad(GraphWriter& g, Ref x, Dims before, Dims after, std::string_view mode = "constant",
        double value = 0);
// Views x in `shape`, transposes that, and views the result in `out`.
Ref Shuffle(GraphWriter& g, Ref x, const Shape& shape, const Permutation& order, const Shape& out);

// A slice as Python writes it, whose bounds count from the end if they are negative.
struct Span {
  int64_t start = 0;
  int64_t count = 0;

  static Span Of(int64_t begin, int64_t end, int64_t step, int64_t length);
};

}  // namespace nforge::core

#endif  // NFORGE_CORE_FRONTEND_TRANSLATION_MOVEMENT_H_
