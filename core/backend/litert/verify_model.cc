#include "core/backend/litert/verify_model.h"

#include <vector>

#include "absl/strings/str_cat.h"

namespace nforge::core::litert {
namespace {

using ir::Op;
using ir::Program;
using enum ir::OpKind;

bool WindowFits(const Program& model, const Op& op) {
  const Shape& in = model.shape(op.inputs[0]);
  const Shape& out = model.shape(op.output);
  if (Rank(in) != 4 || Rank(out) != 4 || in[0] != out[0]) return false;
  if (op.filter) {
    const int64_t outputs = out[3], height = op.window.size[0], width = op.window.size[1];
    const Shape weights = op.kind == kDepthwiseConv ? Shape{1, height, width, outputs}
                                                    : Shape{outputs, height, width, in[3]};
    if (model.shape(op.inputs[1]) != weights || model.shape(op.inputs[2]) != Shape{outputs})
      return false;
  } else if (in[3] != out[3]) {
    return false;
  }
  if (op.kind == kResizeBilinear || op.kind == kResizeNearest) return true;
  const Shape& wide = op.kind == kTransposeConv ? out : in;
  const Shape& narrow = op.kind == kTransposeConv ? in : out;
  return op.window.OutputSize(0, wide[1]) == narrow[1] &&
         op.window.OutputSize(1, wide[2]) == narrow[2];
}

bool ConcatFits(const Program& model, const Op& op) {
  const Shape& out = model.shape(op.output);
  int64_t total = 0;
  for (const ir::TensorId input : op.inputs) {
    Shape part = model.shape(input);
    if (Rank(part) != Rank(out)) return false;
    total += std::exchange(part[op.axes[0]], out[op.axes[0]]);
    if (part != out) return false;
  }
  return total == out[op.axes[0]];
}

// Whether `inner`, placed at `offsets`, lies within `outer`.
bool Within(const Shape& inner, const Dims& offsets, const Shape& outer) {
  if (Rank(inner) != Rank(outer) || Rank(offsets) != Rank(outer)) return false;
  for (int axis = 0; axis < Rank(inner); ++axis) {
    if (offsets[axis] < 0 || offsets[axis] + inner[axis] > outer[axis]) return false;
  }
  return true;
}

bool ShapesFit(const Program& model, const Op& op) {
  const Shape& in = model.shape(op.inputs.front());
  const Shape& last = model.shape(op.inputs.back());
  const Shape& out = model.shape(op.output);
  if (NeedsChannelsLast(op.kind)) return WindowFits(model, op);
  if (IsPointwise(op.kind)) return Broadcast(in, last) == out && (in == out || last == out);
  if (IsReduction(op.kind)) {
    Shape reduced = in;
    for (const int64_t axis : op.axes) reduced[axis] = 1;
    return reduced == out;
  }
  switch (op.kind) {
    case kFullyConnected:
      return Rank(in) == 2 && out == Shape{in[0], last[0]} &&
             model.shape(op.inputs[1]) == Shape{last[0], in[1]};
    case kBatchMatMul:
      return Rank(in) == 3 && last == Shape{in[0], in[2], out.back()} &&
             out == Shape{in[0], in[1], out.back()};
    case kSoftmax:
      return in == out && op.axes == Dims{Rank(in) - 1};
    case kReshape:
      return NumElements(in) == NumElements(out);
    case kTranspose:
      return Rank(op.axes) == Rank(in) && IsPermutation(op.axes) && Permute(in, op.axes) == out;
    case kSlice:
      return Within(out, op.offsets, in);
    case kConcat:
      return ConcatFits(model, op);
    default:
      return Within(in, op.offsets, out);
  }
}

std::string_view FindFault(const Program& model, const Op& op, const std::vector<bool>& defined,
                           const Target& target) {
  for (const ir::TensorId input : op.inputs) {
    if (!defined[input] && model.constant(input) == nullptr)
      return "reads a tensor before it is written";
    if (SharesQuantization(op.kind) &&
        model.tensors[input].quant != model.tensors[op.output].quant) {
      return "must keep its input's quantization";
    }
  }
  if (defined[op.output] || !model.tensors[op.output].quant)
    return "has no quantized output of its own";
  if (op.kind != kReshape && Rank(model.shape(op.output)) > target.max_transpose_rank)
    return "has too many axes";
  if (op.kind == kRequantize || (op.kind == kClamp && !IsReluLike(op.bounds)))
    return "was not expanded";
  return ShapesFit(model, op) ? "" : "has shapes that do not fit";
}

}  // namespace

absl::Status VerifyModel(const Program& model, const Target& target) {
  std::vector<bool> defined(model.tensors.size());
  for (const ir::Port& port : model.inputs) defined[port.tensor] = true;
  for (const Op& op : model.ops) {
    if (const std::string_view fault = FindFault(model, op, defined, target); !fault.empty()) {
      return absl::InternalError(absl::StrCat("invalid model: the ", Name(op.kind),
                                              " for node number ", op.source, " ", fault));
    }
    defined[op.output] = true;
  }
  for (const ir::Port& port : model.outputs) {
    if (!defined[port.tensor])
      return absl::InternalError("invalid model: an output is never written");
  }
  return absl::OkStatus();
}

}  // namespace nforge::core::litert
