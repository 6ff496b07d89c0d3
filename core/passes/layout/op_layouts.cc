#include "core/passes/layout/op_layouts.h"

#include <algorithm>

namespace nforge::core {

using enum ir::OpKind;

std::optional<Permutation> FixedFrame(const ir::Program& program, const ir::Op& op) {
  if (NeedsChannelsLast(op.kind)) return ChannelsLast();
  const Shape& in = program.shape(op.inputs[0]);
  const auto is_vector = [](const Shape& shape) {
    return NumElements(shape) == std::ranges::max(shape);
  };
  const bool flattens = op.kind == kReshape && is_vector(in) != is_vector(program.shape(op.output));
  if (flattens || op.kind == kBatchMatMul ||
      (op.kind == kFullyConnected && Rank(op.filter->weights.shape()) == 2)) {
    return IdentityPermutation(Rank(in));
  }
  return std::nullopt;
}

Permutation FrameForInput(const ir::Program& program, const ir::Op& op, const Permutation& layout) {
  const Shape& in = program.shape(op.inputs[0]);
  Permutation frame = layout;
  if (op.kind == kSoftmax) {
    const auto axis = std::ranges::find(frame, op.axes[0]);
    std::rotate(axis, axis + 1, frame.end());
  } else if (op.kind == kFullyConnected) {
    // The rows stay in order. The weights follow the order of the other axes.
    const int rows = Rank(in) - (Rank(op.filter->weights.shape()) - 1);
    frame = IdentityPermutation(rows);
    std::ranges::copy_if(layout, std::back_inserter(frame),
                         [rows](int64_t axis) { return axis >= rows; });
  } else if (op.kind == kReshape && !LayoutAfterReshape(in, layout, program.shape(op.output))) {
    frame = IdentityPermutation(Rank(in));
  }
  return frame;
}

Permutation FrameForOutput(const ir::Program& program, const ir::Op& op,
                           const Permutation& layout) {
  const Shape& in = program.shape(op.inputs[0]);
  switch (op.kind) {
    case kTranspose:
      return Permute(op.axes, layout);
    case kReshape:
      return LayoutAfterReshape(program.shape(op.output), layout, in)
          .value_or(IdentityPermutation(Rank(in)));
    case kFullyConnected:
      return IdentityPermutation(Rank(in));
    default:
      return FrameForInput(program, op, layout);
  }
}

Permutation OutputLayout(const ir::Program& program, const ir::Op& op, const Permutation& frame) {
  switch (op.kind) {
    case kTranspose:
      return Permute(Inverse(op.axes), frame);
    case kReshape:
      return LayoutAfterReshape(program.shape(op.inputs[0]), frame, program.shape(op.output))
          .value_or(Permutation{});
    case kFullyConnected:
      return IdentityPermutation(2);
    default:
      return frame;
  }
}

Permutation PortLayout(const ir::Program& program, const ir::Port& port) {
  return port.channels_last ? ChannelsLast()
                            : IdentityPermutation(Rank(program.shape(port.tensor)));
}

}  // namespace nforge::core
