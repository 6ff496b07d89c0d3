#include "core/ops/families.h"
#include "core/ops/inference.h"
#include "core/ops/lowering.h"

namespace nforge::core {
namespace {

using ir::OpKind;

// Sorted. No axes means all of them.
Dims ReducedAxes(const Call& call) {
  const int rank = std::max(Rank(call.in()), 1);
  Dims axes = call.Ints("dim");
  if (axes.empty()) return IdentityPermutation(rank);
  for (int64_t& axis : axes) axis = WrapAxis(axis, rank);
  std::ranges::sort(axes);
  return axes;
}

void InferReduction(Inference& call) {
  call.Axes("dim", Rank(call.in()));
  if (call.failed()) return;
  const Dims axes = ReducedAxes(call);
  Shape out;
  for (int axis = 0; axis < Rank(call.in()); ++axis) {
    if (std::ranges::count(axes, axis) == 0) {
      out.push_back(call.in()[axis]);
    } else if (call.Bool("keepdim")) {
      out.push_back(1);
    }
  }
  call.Result(out, call.Type("dtype"));
}

// The NPU's operator always keeps the axes, and a reshape drops them: the converter is known to get
// a MEAN wrong that drops an axis after a layout change.
template <OpKind kKind>
void LowerReduction(Lowering& call) {
  if (call.in() == call.out()) return call.Result(call.In());
  call.Result(call.builder().Reduce(kKind, call.In(), ReducedAxes(call)));
}

}  // namespace

OperatorList ReductionOperators() {
  constexpr std::string_view kTyped =
      "Tensor self, int[]? dim, bool keepdim=False, dtype? dtype=None";
  constexpr std::string_view kWhole = "Tensor self, dtype? dtype=None";
  constexpr std::string_view kExtreme = "Tensor self, int[] dim=[], bool keepdim=False";
  return {
      {{"aten.mean.dim"},
       QuantizerKind::kRescales,
       kTyped,
       InferReduction,
       LowerReduction<OpKind::kMean>},
      {{"aten.mean.default"},
       QuantizerKind::kRescales,
       kWhole,
       InferReduction,
       LowerReduction<OpKind::kMean>},
      {{"aten.sum.dim_IntList"},
       QuantizerKind::kRescales,
       kTyped,
       InferReduction,
       LowerReduction<OpKind::kSum>},
      {{"aten.sum.default"},
       QuantizerKind::kRescales,
       kWhole,
       InferReduction,
       LowerReduction<OpKind::kSum>},
      {{"aten.amax.default"},
       QuantizerKind::kMoves,
       kExtreme,
       InferReduction,
       LowerReduction<OpKind::kReduceMax>},
      {{"aten.amin.default"},
       QuantizerKind::kMoves,
       kExtreme,
       InferReduction,
       LowerReduction<OpKind::kReduceMin>},
  };
}

}  // namespace nforge::core
