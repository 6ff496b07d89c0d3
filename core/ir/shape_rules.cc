#include "core/ir/shape_rules.h"

#include <algorithm>
#include <utility>

namespace nforge::core::ir {
namespace {

using enum OpKind;

bool AreAxes(const Dims& axes, int rank) {
  return std::ranges::all_of(axes, [rank](int64_t axis) { return axis >= 0 && axis < rank; });
}

// Of a filter that is laid out, the weights and the bias as operands.
bool OperandsAre(const Program& program, const Op& op, const Shape& weights, int64_t outputs) {
  return program.phase != Phase::kLaidOut ||
         (program.shape(op.inputs[1]) == weights && program.shape(op.inputs[2]) == Shape{outputs});
}

// `in` and `out` are channels-last.
bool ConvolutionFits(const Program& program, const Op& op, const Shape& in, const Shape& out) {
  const int64_t outputs = out[3], height = op.window.size[0], width = op.window.size[1];
  const bool is_depthwise = op.kind == kDepthwiseConv;
  if (is_depthwise && outputs % in[3] != 0) return false;
  if (program.phase != Phase::kLaidOut)
    return op.filter->weights.shape() == Shape{outputs, is_depthwise ? 1 : in[3], height, width};
  return OperandsAre(
      program, op,
      is_depthwise ? Shape{1, height, width, outputs} : Shape{outputs, height, width, in[3]},
      outputs);
}

bool ImagesFit(const Program& program, const Op& op) {
  Shape in = program.shape(op.inputs[0]), out = program.shape(op.output);
  if (Rank(in) != 4 || Rank(out) != 4 || in[0] != out[0]) return false;
  if (program.phase != Phase::kLaidOut) {
    in = Permute(in, ChannelsLast());
    out = Permute(out, ChannelsLast());
  }
  if (op.filter ? !ConvolutionFits(program, op, in, out) : in[3] != out[3]) return false;
  if (op.kind == kResizeBilinear || op.kind == kResizeNearest) return true;
  const Window& window = op.window;
  for (const Pair& pair : {window.size, window.stride, window.dilation}) {
    if (std::ranges::min(pair) < 1) return false;
  }
  const Shape& wide = op.kind == kTransposeConv ? out : in;
  const Shape& narrow = op.kind == kTransposeConv ? in : out;
  return window.OutputSize(0, wide[1]) == narrow[1] && window.OutputSize(1, wide[2]) == narrow[2];
}

bool FullyConnectedFits(const Program& program, const Op& op) {
  const Shape& in = program.shape(op.inputs[0]);
  const Shape& weights = op.filter->weights.shape();
  const int64_t depth = NumElements(weights) / weights[0];
  if (program.phase == Phase::kLaidOut) {
    if (Rank(in) != 2 || in[1] != depth) return false;
  } else if (Rank(weights) < 2 || Rank(weights) - 1 > Rank(in) ||
             !std::equal(weights.rbegin(), weights.rend() - 1, in.rbegin())) {
    return false;
  }
  return program.shape(op.output) == Shape{NumElements(in) / depth, weights[0]} &&
         OperandsAre(program, op, {weights[0], depth}, weights[0]);
}

bool ConcatFits(const Program& program, const Op& op) {
  const Shape& out = program.shape(op.output);
  int64_t total = 0;
  for (const ir::TensorId input : op.inputs) {
    Shape part = program.shape(input);
    if (Rank(part) != Rank(out)) return false;
    total += std::exchange(part[op.axes[0]], out[op.axes[0]]);
    if (part != out) return false;
  }
  return total == out[op.axes[0]];
}

bool MaskFits(const Program& program, const Op& op, const Shape& scores) {
  const Constant* mask = program.constant(op.inputs.back());
  return mask != nullptr && Rank(mask->shape()) == Rank(scores) &&
         Broadcast(mask->shape(), scores) == scores;
}

bool AttentionFits(const Program& program, const Op& op) {
  const Shape &queries = program.shape(op.inputs[0]), &values = program.shape(op.inputs[2]);
  return Rank(queries) == 3 && Rank(values) == 3 && values[0] == queries[0] &&
         program.shape(op.inputs[1]) == Shape{queries[0], values[1], queries[2]} &&
         program.shape(op.output) == Shape{queries[0], queries[1], values[2]} &&
         MaskFits(program, op, {queries[0], queries[1], values[1]});
}

// Whether `inner`, placed at `offsets`, lies within `outer`.
bool Within(const Shape& inner, const Dims& offsets, const Shape& outer) {
  if (Rank(inner) != Rank(outer) || Rank(offsets) != Rank(outer)) return false;
  for (int axis = 0; axis < Rank(inner); ++axis) {
    if (offsets[axis] < 0 || offsets[axis] + inner[axis] > outer[axis]) return false;
  }
  return true;
}

}  // namespace

bool ShapesFit(const Program& program, const Op& op) {
  const Shape& in = program.shape(op.inputs.front());
  const Shape& last = program.shape(op.inputs.back());
  const Shape& out = program.shape(op.output);
  if (!AreAxes(op.axes, Rank(in))) return false;
  if (NeedsChannelsLast(op.kind)) return ImagesFit(program, op);
  if (IsPointwise(op.kind))
    return Rank(in) == Rank(last) && Broadcast(in, last) == out && (in == out || last == out);
  if (IsReduction(op.kind)) {
    Shape reduced = in;
    for (const int64_t axis : op.axes) reduced[axis] = 1;
    return reduced == out;
  }
  switch (op.kind) {
    case kFullyConnected:
      return FullyConnectedFits(program, op);
    case kBatchMatMul:
      return Rank(in) == 3 && last == Shape{in[0], in[2], out.back()} &&
             out == Shape{in[0], in[1], out.back()};
    case kSoftmax:
      return in == out && Rank(op.axes) == 1 &&
             (program.phase != Phase::kLaidOut || op.axes[0] == Rank(in) - 1);
    case kStandardize:
    case kRmsNormalize:
      return in == out && Rank(in) == 4 && std::ssize(op.filter->bias) == in[2] * in[3];
    case kMaskedSoftmax:
      return in == out && MaskFits(program, op, in);
    case kAttention:
      return AttentionFits(program, op);
    case kReshape:
      return NumElements(in) == NumElements(out);
    case kTranspose:
      return Rank(op.axes) == Rank(in) && IsPermutation(op.axes) && Permute(in, op.axes) == out;
    case kSlice:
      return Within(out, op.offsets, in);
    case kConcat:
      return Rank(op.axes) == 1 && ConcatFits(program, op);
    case kPad:
    case kMirrorPad:
      return Within(in, op.offsets, out);
    default:
      return false;
  }
}

}  // namespace nforge::core::ir
