#include "core/ops/families.h"
#include "core/ops/inference.h"
#include "core/ops/lowering.h"

namespace nforge::core {
namespace {

constexpr Rule kOnlyConcatenation = {
    .code = "not_a_concatenation",
    .sentence = "The NPU joins and repeats tensors by concatenation only.",
    .advice = "Write it with torch.cat, or rely on broadcasting.",
    .rewrite = "It becomes concatenations."};

void InferCat(Inference& call) {
  std::optional<Shape> out;
  for (const Value& item : call.Get("tensors").items) {
    Shape shape = call.graph()[item.node()].type().shape;
    if (shape == Shape{0}) continue;  // PyTorch skips these, whatever the rank.
    const int axis = call.Axis(call.Int("dim"), Rank(shape));
    if (shape.empty()) return call.Fail("cannot concatenate tensors of rank 0");
    if (out && Rank(*out) == Rank(shape)) (*out)[axis] = shape[axis] += (*out)[axis];
    if (out && *out != shape) {
      return call.Fail("the operand of shape ", ToString(call.graph()[item.node()].type().shape),
                       " does not fit the ones before it");
    }
    if (shape[axis] > int64_t{1} << 60) return call.Fail("the result is too large");
    out = shape;
  }
  if (call.Get("tensors").items.empty()) return call.Fail("it has no tensors");
  call.Result(out.value_or(Shape{0}));
}

void InferStack(Inference& call) {
  const std::span<const Value> items = call.Get("tensors").items;
  if (items.empty()) return call.Fail("it has no tensors");
  Shape out = call.graph()[items[0].node()].type().shape;
  for (const Value& item : items) {
    if (call.graph()[item.node()].type().shape != out)
      return call.Fail("its tensors differ in shape");
  }
  out.insert(out.begin() + call.Axis(call.Int("dim"), Rank(out) + 1), std::ssize(items));
  call.Result(out);
}

template <bool kStack>
void LowerJoin(Lowering& call) {
  call.RequireOrRewrite(!kStack, kOnlyConcatenation, "it is a stack");
  if (call.failed()) return;
  ir::Builder& b = call.builder();
  const int axis = WrapAxis(call.Int("dim"), Rank(call.out()));
  Shape slab = call.out();
  slab[axis] = 1;
  std::vector<ir::TensorId> parts;
  for (const Value& item : call.Get("tensors").items) {
    parts.push_back(kStack ? b.Reshape(call.In(item), slab) : call.In(item));
  }
  call.Result(b.Concat(parts, axis));
}

void InferExpand(Inference& call) {
  Shape out = call.Has("other") ? call.ShapeOf("other") : call.Ints("size");
  const int added = Rank(out) - Rank(call.in());
  for (int axis = std::max(added, 0); added >= 0 && axis < Rank(out); ++axis) {
    if (out[axis] == -1) out[axis] = call.in()[axis - added];
  }
  if (Broadcast(call.in(), out) != out)
    return call.Fail("cannot expand ", ToString(call.in()), " to ", ToString(out));
  call.Result(out, call.TypeOf("self"));
}

void LowerExpand(Lowering& call) {
  call.RequireOrRewrite(false, kOnlyConcatenation, "it is ", call.node().shown_op());
  if (!call.failed())
    call.Result(
        call.builder().Expand(call.In(call.Has("src") ? "src" : "self"), PadToRank(call.out(), 1)));
}

void InferCopy(Inference& call) {
  if (Broadcast(call.ShapeOf("src"), call.in()) != call.in())
    return call.Fail("cannot copy ", ToString(call.ShapeOf("src")), " into ", ToString(call.in()));
  InferSameTensor(call);
}

void InferRepeat(Inference& call) {
  const int rank = Rank(call.Ints("repeats"));
  if (rank < Rank(call.in())) return call.Fail("it has fewer repeats than axes");
  const Dims repeats = call.Sizes("repeats", rank, 0);
  Shape out = PadToRank(call.in(), rank);
  for (int axis = 0; axis < rank; ++axis) out[axis] = NumElements({out[axis], repeats[axis]});
  call.Result(out, call.TypeOf("self"));
}

void LowerRepeat(Lowering& call) {
  call.RequireOrRewrite(false, kOnlyConcatenation, "it is a repeat");
  if (call.failed()) return;
  ir::Builder& b = call.builder();
  const Dims repeats = call.Ints("repeats");
  ir::TensorId x = b.Reshape(call.In(), PadToRank(call.in(), std::max(Rank(repeats), 1)));
  for (int axis = Rank(repeats) - 1; axis >= 0; --axis) x = b.Tile(x, axis, repeats[axis]);
  call.Result(x);
}

}  // namespace

OperatorList JoiningOperators() {
  constexpr std::string_view kTensors = "Tensor[] tensors, int dim=0";
  return {
      {{"aten.cat.default", "aten.concat.default", "aten.concatenate.default"},
       QuantizerKind::kJoins,
       kTensors,
       InferCat,
       LowerJoin<false>},
      {{"aten.stack.default"},
       QuantizerKind::kJoins,
       kTensors,
       InferStack,
       LowerJoin<true>,
       {&kOnlyConcatenation}},
      {{"aten.expand_copy.default", "aten.expand.default"},
       QuantizerKind::kMoves,
       "Tensor self, int[] size, bool implicit=False",
       InferExpand,
       LowerExpand,
       {&kOnlyConcatenation}},
      {{"aten.expand_as.default"},
       QuantizerKind::kMoves,
       "Tensor self, Tensor other",
       InferExpand,
       LowerExpand,
       {&kOnlyConcatenation}},
      {{"aten.copy.default", "aten.copy_.default"},
       QuantizerKind::kNone,
       "Tensor self, Tensor src, bool non_blocking=False",
       InferCopy,
       LowerExpand,
       {&kOnlyConcatenation}},
      {{"aten.repeat.default"},
       QuantizerKind::kMoves,
       "Tensor self, int[] repeats",
       InferRepeat,
       LowerRepeat,
       {&kOnlyConcatenation}},
  };
}

}  // namespace nforge::core
