#include <cmath>

#include "core/base/text.h"
#include "core/ops/families.h"
#include "core/ops/inference.h"
#include "core/ops/lowering.h"
#include "core/target/general_rules.h"

namespace nforge::core {
namespace {

using ir::OpKind;
using ir::TensorId;

constexpr Rule kPadMode = {
    .code = "pad_mode",
    .sentence = "Padding must be constant or reflect.",
    .advice = "Use one of those modes.",
    .rewrite = "Replicate and circular padding become slices and a concatenation."};

constexpr Rule kNegativePad = {
    .code = "pad_negative",
    .sentence = "Padding must not be negative.",
    .advice = "Slice the tensor instead.",
    .rewrite = "In constant mode it becomes a slice, if something is left."};

std::string_view Mode(const Call& call) {
  if (call.Has("mode")) return call.Text("mode");
  if (call.node().op.starts_with("aten.reflection_")) return "reflect";
  return call.node().op.starts_with("aten.replication_") ? "replicate" : "constant";
}

// Pairs of amounts, from the last axis backwards.
Dims Amounts(const Call& call) { return call.Ints(call.Has("pad") ? "pad" : "padding"); }

void InferPad(Inference& call) {
  const Dims amounts = Amounts(call);
  const std::string_view mode = Mode(call);
  Shape out = call.in();
  if (mode != "constant" && mode != "reflect" && mode != "replicate" && mode != "circular") {
    return call.Fail("unknown mode ", Quoted(mode));
  }
  if (amounts.size() % 2 != 0 || amounts.size() > 2 * out.size()) {
    return call.Fail(amounts.size(), " amounts do not pad a tensor of rank ", Rank(out));
  }
  for (int i = 0; i < Rank(amounts); ++i) {
    const int axis = Rank(out) - 1 - i / 2;
    const int64_t size = call.in()[axis];
    const int64_t most =
        mode == "reflect" ? size - 1 : (mode == "circular" ? size : kMaxSizeArgument);
    if (amounts[i] < -size || amounts[i] > most)
      return call.Fail("cannot pad an axis of size ", size, " by ", amounts[i], " in ", mode,
                       " mode");
    out[axis] += amounts[i];
  }
  call.Result(out, call.TypeOf("self"));
}

// Replicate and circular padding.
TensorId PadWithCopies(ir::Builder& b, TensorId x, int axis, int64_t before, int64_t after,
                       bool circular) {
  const int64_t size = b.shape(x)[axis];
  std::vector<TensorId> parts;
  if (before > 0)
    parts.push_back(circular ? b.Slice(x, axis, size - before, before)
                             : b.Tile(b.Slice(x, axis, 0, 1), axis, before));
  parts.push_back(x);
  if (after > 0)
    parts.push_back(circular ? b.Slice(x, axis, 0, after)
                             : b.Tile(b.Slice(x, axis, size - 1, 1), axis, after));
  return b.Concat(parts, axis);
}

void LowerPad(Lowering& call) {
  const Shape in = PadToRank(call.in(), 1);
  const Dims amounts = Amounts(call);
  const std::string_view mode = Mode(call);
  const bool native = mode == "constant" || mode == "reflect";
  call.RequireOrRewrite(native, kPadMode, "the mode is ", mode);
  call.Require(!std::isnan(call.Real("value")), rules::kNotFinite, "the value is NaN");
  Dims before(in.size()), after(in.size()), first(in.size());
  Shape kept = in;
  for (int i = 0; i < Rank(amounts); ++i) {
    const int axis = Rank(in) - 1 - i / 2;
    const int64_t cut = std::max<int64_t>(-amounts[i], 0);
    (i % 2 == 0 ? before : after)[axis] = amounts[i] + cut;
    if (i % 2 == 0) first[axis] = cut;
    kept[axis] -= cut;
  }
  if (kept != in) {
    const bool can_slice = mode == "constant" && std::ranges::min(kept) > 0 && call.may_rewrite();
    call.Require(can_slice, kNegativePad, "the padding is ", ToString(amounts));
  }
  if (call.failed()) return;

  ir::Builder& b = call.builder();
  TensorId x = call.In();
  for (int axis = 0; axis < Rank(in); ++axis) {
    x = native ? b.Slice(x, axis, first[axis], kept[axis])
               : PadWithCopies(b, x, axis, before[axis], after[axis], mode == "circular");
  }
  call.Result(native ? b.Pad(mode == "reflect" ? OpKind::kMirrorPad : OpKind::kPad, x, before,
                             after, call.Real("value"))
                     : x);
}

}  // namespace

OperatorList PaddingOperators() {
  return {
      {{"aten.constant_pad_nd.default"},
       QuantizerKind::kJoins,
       "Tensor self, int[] pad, Scalar value=0",
       InferPad,
       LowerPad,
       {&kNegativePad}},
      {{"aten.pad.default"},
       QuantizerKind::kJoins,
       "Tensor self, int[] pad, str mode=constant, Scalar? value=None",
       InferPad,
       LowerPad,
       {&kPadMode, &kNegativePad}},
      {{"aten.reflection_pad1d.default", "aten.reflection_pad2d.default",
        "aten.replication_pad1d.default", "aten.replication_pad2d.default"},
       QuantizerKind::kMoves,
       "Tensor self, int[] padding",
       InferPad,
       LowerPad,
       {&kPadMode, &kNegativePad}},
  };
}

}  // namespace nforge::core
