#include "core/ir/norm.h"
#include "core/ops/families.h"
#include "core/ops/inference.h"
#include "core/ops/lowering.h"
#include "core/target/general_rules.h"

namespace nforge::core {
namespace {

using ir::OpKind;

constexpr Rule kSquares = {
    .code = "sum_of_squares",
    .sentence = "The NPU has no operator for a variance or for the length of a vector.",
    .advice = "Write it with products and means.",
    .rewrite =
        "It is built from those. If its tensor is then divided by it, all of that is one norm.",
    .level = RewriteLevel::kAll};

constexpr Rule kNormOrder = {"norm_order", "A vector's norm must be of order 1 or 2.",
                             "Write it with abs, pow and sum."};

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

void LowerVariance(Lowering& call) {
  const Dims axes = ReducedAxes(call);
  const double count =
      static_cast<double>(NumElements(call.in())) / static_cast<double>(NumElements(call.out()));
  const double freedom = count - call.Real("correction", call.Real("unbiased", 1));
  call.RequireOrRewrite(false, kSquares, "it is a variance");
  call.Require(freedom > 0, rules::kNotFinite, "it has no degree of freedom");
  if (call.failed()) return;
  ir::Builder& b = call.builder();
  const ir::TensorId x = call.In();
  const ir::TensorId centred = b.Binary(OpKind::kSub, x, b.Reduce(OpKind::kMean, x, axes));
  call.Result(b.Scale(b.Reduce(OpKind::kMean, b.Binary(OpKind::kMul, centred, centred), axes),
                      count / freedom));
}

void LowerVectorNorm(Lowering& call) {
  const double order = call.Real("ord");
  call.RequireOrRewrite(false, kSquares, "it is a vector's norm");
  call.Require(order == 1 || order == 2, kNormOrder, "it is ", order);
  if (call.failed()) return;
  ir::Builder& b = call.builder();
  const ir::TensorId x = call.In();
  const ir::TensorId sum =
      b.Reduce(OpKind::kSum, order == 1 ? b.Unary(OpKind::kAbs, x) : b.Binary(OpKind::kMul, x, x),
               ReducedAxes(call));
  call.Result(order == 1 ? sum : b.Apply(ir::SquareRoot, sum));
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
      {{"aten.var.dim"},
       QuantizerKind::kRescales,
       "Tensor self, int[]? dim, bool unbiased=True, bool keepdim=False",
       InferReduction,
       LowerVariance,
       {&kSquares}},
      {{"aten.var.correction"},
       QuantizerKind::kRescales,
       "Tensor self, int[]? dim=None, Scalar? correction=None, bool keepdim=False",
       InferReduction,
       LowerVariance,
       {&kSquares}},
      {{"aten.linalg_vector_norm.default"},
       QuantizerKind::kRescales,
       "Tensor self, Scalar ord=2, int[]? dim=None, bool keepdim=False, dtype? dtype=None",
       InferReduction,
       LowerVectorNorm,
       {&kSquares, &kNormOrder}},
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
