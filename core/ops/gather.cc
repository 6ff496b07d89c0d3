#include "core/ops/gather.h"

#include <map>

#include "core/ops/families.h"
#include "core/ops/inference.h"

namespace nforge::core {
namespace {

using ir::TensorId;

constexpr Rule kReordering = {
    .code = "reordering",
    .sentence = "The NPU has no operator that picks or reorders elements.",
    .advice = "Use slices and cat.",
    .rewrite = "It becomes slices and a concatenation, and a flip a reflecting pad and a slice."};

constexpr Rule kConstantIndices = {
    "constant_indices", "Indices must be constant integers within their axes.",
    "Store them as a buffer. If they depend on the input, the operator needs the CPU."};

constexpr size_t kMaxRuns = 4096;

// Its arguments are checked where it is built, on either side.
void InferAsDeclared(Inference& call) {
  if (call.node().results.size() == 1) call.Result(call.out(), call.TypeOf(call.first()));
}

void InferAlongAxes(Inference& call) {
  for (const int64_t axis : call.Ints("dims")) call.Axis(axis, Rank(call.in()));
  if (call.Has("shifts") && Rank(call.Ints("shifts")) != std::max(Rank(call.Ints("dims")), 1))
    return call.Fail("it needs a shift for each axis");
  InferSameTensor(call);
}

void LowerFlip(Lowering& call) {
  call.RequireOrRewrite(false, kReordering, "it is a flip");
  if (call.failed()) return;
  ir::Builder& b = call.builder();
  TensorId x = call.In();
  const Shape shape = b.shape(x);
  for (const int64_t given : call.Ints("dims")) {
    const int axis = WrapAxis(given, Rank(shape));
    if (b.constant(x) != nullptr) {
      Dims backwards = IdentityPermutation(static_cast<int>(shape[axis]));
      std::ranges::reverse(backwards);
      x = Gather(call, x, axis, backwards);
      continue;
    }
    Dims before(shape.size());
    before[axis] = shape[axis] - 1;
    x = b.Slice(b.Pad(ir::OpKind::kMirrorPad, x, before, Dims(shape.size())), axis, 0, shape[axis]);
  }
  if (!call.failed()) call.Result(x);
}

void LowerRoll(Lowering& call) {
  call.RequireOrRewrite(false, kReordering, "it is a roll");
  if (call.failed()) return;
  ir::Builder& b = call.builder();
  const Dims shifts = call.Ints("shifts"), axes = call.Ints("dims");
  TensorId x = axes.empty() ? b.Reshape(call.In(), {NumElements(call.in())}) : call.In();
  for (int i = 0; i < Rank(shifts); ++i) {
    const int axis = axes.empty() ? 0 : WrapAxis(axes[i], Rank(b.shape(x)));
    const int64_t length = b.shape(x)[axis], shift = (shifts[i] % length + length) % length;
    if (shift == 0) continue;
    const std::array parts = {b.Slice(x, axis, length - shift, shift),
                              b.Slice(x, axis, 0, length - shift)};
    x = b.Concat(parts, axis);
  }
  call.Result(x);
}

// `indices` are for neighbouring axes from `first` on, and broadcast against each other.
void LowerPicking(Lowering& call, int first, std::span<const Value> indices) {
  ir::Builder& b = call.builder();
  call.RequireOrRewrite(false, kReordering, "it picks by indices");
  const Shape in = PadToRank(call.in(), 1);
  const int end = first + static_cast<int>(indices.size());
  std::vector<ir::Constant> constants;
  std::optional<Shape> shape = Shape{1};
  for (const Value& index : indices) {
    const ir::Constant* known = index.kind == Value::kNode ? b.constant(call.In(index)) : nullptr;
    if (known == nullptr || !shape || ByteSize(call.graph()[index.node()].type().type) < 4) break;
    constants.push_back(*known);
    shape = Broadcast(*shape, known->shape());
  }
  if (!shape || constants.size() < indices.size() || first < 0 || end > Rank(in) ||
      NumElements({Product(in, 0, first), NumElements(*shape), Product(in, end, Rank(in))}) !=
          NumElements(call.out())) {
    call.Require(false, kConstantIndices, "they are no constants for neighbouring axes");
    return;
  }
  CostLimit::Use(NumElements(*shape), sizeof(int64_t));
  Dims flat(NumElements(*shape));
  for (int axis = first; axis < end; ++axis) {
    const ir::Constant& along = constants[axis - first];
    const std::vector<double> values =
        along.Reshaped(PadToRank(along.shape(), Rank(*shape))).Expanded(*shape).Reals();
    const auto length = static_cast<double>(in[axis]);
    for (size_t i = 0; i < flat.size(); ++i) {
      if (!call.Require(values[i] >= -length && values[i] < length, kConstantIndices, "one is ",
                        values[i]))
        return;
      flat[i] = flat[i] * in[axis] + (static_cast<int64_t>(values[i]) + in[axis]) % in[axis];
    }
  }
  if (call.failed()) return;
  Shape merged = in;
  merged[first] = Product(in, first, end);
  merged.erase(merged.begin() + first + 1, merged.begin() + end);
  const TensorId picked = Gather(call, b.Reshape(call.In(), merged), first, flat);
  if (!call.failed()) call.Result(picked);
}

void LowerIndex(Lowering& call) {
  std::span<const Value> indices = call.Get("indices").items;
  int first = 0;
  for (; !indices.empty() && indices.front().kind == Value::kNone; ++first)
    indices = indices.subspan(1);
  while (!indices.empty() && indices.back().kind == Value::kNone)
    indices = indices.first(indices.size() - 1);
  LowerPicking(call, indices.empty() ? -1 : first, indices);
}

// Keeps the stored values and their parameters, as a table's rows have them.
std::optional<ir::Constant> GatherConstant(const ir::Constant& x, int axis, const Dims& indices) {
  if (x.channel_axis() >= 0) return std::nullopt;
  Shape out = x.shape();
  out[axis] = std::ssize(indices);
  CostLimit::Use(x.bytes());
  CostLimit::Keep(NumElements(out), ByteSize(x.type()));
  const SharedBytes all = x.RowMajor();
  const int64_t run = Product(out, axis + 1, Rank(out)) * ByteSize(x.type());
  std::string bytes;
  for (int64_t outer = 0; outer < Product(out, 0, axis); ++outer) {
    for (const int64_t index : indices)
      bytes += all.view().substr((outer * x.shape()[axis] + index) * run, run);
  }
  const ir::Constant picked(x.type(), out, SharedBytes(std::move(bytes)));
  return x.quantization() != nullptr ? picked.WithQuantization(*x.quantization(), -1) : picked;
}

}  // namespace

TensorId Gather(Lowering& call, TensorId x, int axis, const Dims& indices) {
  ir::Builder& b = call.builder();
  if (b.constant(x) != nullptr) {
    if (std::optional<ir::Constant> picked = GatherConstant(*b.constant(x), axis, indices))
      return b.program().AddConstant(*std::move(picked));
  }
  std::vector<std::pair<int64_t, int64_t>> runs;
  for (const int64_t index : indices) {
    if (runs.empty() || runs.back().first + runs.back().second != index)
      runs.emplace_back(index, 0);
    ++runs.back().second;
  }
  const int64_t count = std::ssize(indices), step = count > 2 ? indices[1] - indices[0] : 0;
  const auto is_uneven = [step](int64_t a, int64_t next) { return next - a != step; };
  if (step > 0 && std::ranges::adjacent_find(indices, is_uneven) == indices.end())
    return b.Slice(x, axis, indices[0], count, step);
  if (!call.Require(runs.size() <= kMaxRuns, kManyRuns, "there are ", runs.size())) return x;
  std::map<std::pair<int64_t, int64_t>, TensorId> slices;
  std::vector<TensorId> parts;
  for (const auto& run : runs) {
    if (!slices.contains(run)) slices[run] = b.Slice(x, axis, run.first, run.second);
    parts.push_back(slices[run]);
  }
  return b.Concat(parts, axis);
}

OperatorList GatheringOperators() {
  const std::vector<const Rule*> picking = {&kReordering, &kConstantIndices, &kManyRuns};
  return {
      {{"aten.flip.default"},
       QuantizerKind::kMoves,
       "Tensor self, int[] dims",
       InferAlongAxes,
       LowerFlip,
       {&kReordering}},
      {{"aten.roll.default"},
       QuantizerKind::kMoves,
       "Tensor self, int[] shifts, int[] dims=[]",
       InferAlongAxes,
       LowerRoll,
       {&kReordering}},
      {{"aten.index.Tensor"},
       QuantizerKind::kMoves,
       "Tensor self, Index[] indices",
       InferAsDeclared,
       LowerIndex,
       picking},
      {{"aten.index_select.default"},
       QuantizerKind::kMoves,
       "Tensor self, int dim, Tensor index",
       InferAsDeclared,
       [](Lowering& call) {
         LowerPicking(call, WrapAxis(call.Int("dim"), Rank(call.in())), {&call.Get("index"), 1});
       },
       picking},
  };
}

}  // namespace nforge::core
