#include "core/ops/families.h"
#include "core/ops/inference.h"
#include "core/ops/lowering.h"

namespace nforge::core {
namespace {

constexpr Rule kSliceStep = {
    .code = "slice_step",
    .sentence = "A slice must have step 1.",
    .advice = "Subsample with a strided pool or convolution.",
    .rewrite = "The axis is split in two by a reshape, and the inner part is sliced."};

constexpr Rule kOnlySlices = {.code = "not_a_slice",
                              .sentence = "The NPU takes parts of a tensor with slices only.",
                              .advice = "Write it with slices.",
                              .rewrite = "Each result becomes a slice."};

struct Part {
  int64_t start = 0;
  int64_t count = 0;
  int64_t step = 1;
};

// The operators differ in which parts of one axis they take. Nothing means invalid arguments.
using Parts = std::optional<std::vector<Part>>;
using PartsFunction = Parts (*)(const Call&, int64_t length);

Parts SliceParts(const Call& call, int64_t length) {
  const auto bound = [&](std::string_view name, int64_t if_none) {
    const int64_t index = call.Has(name) ? call.Int(name) : if_none;
    return std::clamp<int64_t>(index < 0 ? index + length : index, 0, length);
  };
  const int64_t start = bound("start", 0), span = bound("end", length) - start,
                step = call.Int("step");
  if (step < 1) return std::nullopt;
  return {{{start, span > 0 ? (span - 1) / step + 1 : 0, step}}};
}

Parts NarrowParts(const Call& call, int64_t length) {
  const int64_t start = call.Int("start") + (call.Int("start") < 0 ? length : 0),
                count = call.Int("length");
  if (start < 0 || count < 0 || count > length - start) return std::nullopt;
  return {{{start, count}}};
}

Parts SelectParts(const Call& call, int64_t length) {
  const int64_t index = call.Int("index");
  if (index < -length || index >= length) return std::nullopt;
  return {{{index < 0 ? index + length : index, 1}}};
}

Parts SizedParts(const Call& call, int64_t length) {
  std::vector<Part> parts;
  int64_t start = 0;
  for (const int64_t size : call.Ints(call.Has("split_sizes") ? "split_sizes" : "split_size")) {
    if (size < 0 || size > length - start) return std::nullopt;
    parts.push_back({start, size});
    start += size;
  }
  return start == length && !parts.empty() ? Parts(parts) : std::nullopt;
}

Parts EqualParts(const Call& call, int64_t length, int64_t size) {
  if (size < 1) return std::nullopt;
  std::vector<Part> parts;
  // One part too many is enough to show that the declared results are wrong.
  for (int64_t start = 0;
       (start < length || parts.empty()) && parts.size() <= call.node().results.size();) {
    parts.push_back({start, std::min(size, length - start)});
    start += parts.back().count;
  }
  return parts;
}

Parts SplitParts(const Call& call, int64_t length) {
  return EqualParts(call, length, call.Int("split_size"));
}
Parts UnbindParts(const Call& call, int64_t length) { return EqualParts(call, length, 1); }

Parts ChunkParts(const Call& call, int64_t length) {
  const int64_t chunks = call.Int("chunks");
  return chunks < 1 ? std::nullopt : EqualParts(call, length, (length - 1) / chunks + 1);
}

template <PartsFunction kParts, bool kDropsAxis = false>
void InferParts(Inference& call) {
  if (call.in().empty()) return call.Fail("a tensor of rank 0 has no parts");
  const int axis = call.Axis(call.Int("dim"), Rank(call.in()));
  const Parts parts = kParts(call, call.in()[axis]);
  if (!parts) return call.Fail("its indices or sizes do not fit an axis of size ", call.in()[axis]);
  for (const Part& part : *parts) {
    Shape out = call.in();
    out[axis] = part.count;
    if (kDropsAxis) out.erase(out.begin() + axis);
    call.Result(out, call.TypeOf("self"));
  }
}

template <PartsFunction kParts>
void LowerParts(Lowering& call) {
  if (call.Has("step")) {
    call.RequireOrRewrite(call.Int("step") == 1, kSliceStep, "the step is ", call.Int("step"));
  } else {
    call.RequireOrRewrite(false, kOnlySlices, "it is ", call.node().shown_op());
  }
  if (call.failed()) return;
  const int axis = WrapAxis(call.Int("dim"), Rank(call.in()));
  const ir::TensorId x = call.In();
  for (const Part& part : kParts(call, call.in()[axis]).value_or(std::vector<Part>{})) {
    call.Result(call.builder().Slice(x, axis, part.start, part.count, part.step));
  }
}

void InferGetItem(Inference& call) {
  const std::span<const TensorType> tuple = call.graph()[call.Get("self").node()].results;
  const int64_t index = call.Int("index");
  if (index < 0 || index >= std::ssize(tuple))
    return call.Fail("index ", index, " is out of range for ", tuple.size(), " results");
  call.Result(tuple[index].shape, tuple[index].type);
}

}  // namespace

OperatorList SlicingOperators() {
  return {
      {{"aten.slice_copy.Tensor", "aten.slice.Tensor"},
       QuantizerKind::kMoves,
       "Tensor self, int dim=0, int? start=None, int? end=None, int step=1",
       InferParts<SliceParts>,
       LowerParts<SliceParts>,
       {&kSliceStep}},
      {{"aten.narrow_copy.default", "aten.narrow.default"},
       QuantizerKind::kMoves,
       "Tensor self, int dim, int start, int length",
       InferParts<NarrowParts>,
       LowerParts<NarrowParts>,
       {&kOnlySlices}},
      {{"aten.select_copy.int", "aten.select.int"},
       QuantizerKind::kMoves,
       "Tensor self, int dim, int index",
       InferParts<SelectParts, true>,
       LowerParts<SelectParts>,
       {&kOnlySlices}},
      {{"aten.split_with_sizes_copy.default", "aten.split_with_sizes.default"},
       QuantizerKind::kMoves,
       "Tensor self, int[] split_sizes, int dim=0",
       InferParts<SizedParts>,
       LowerParts<SizedParts>,
       {&kOnlySlices}},
      {{"aten.split.sizes"},
       QuantizerKind::kMoves,
       "Tensor self, int[] split_size, int dim=0",
       InferParts<SizedParts>,
       LowerParts<SizedParts>,
       {&kOnlySlices}},
      {{"aten.split_copy.Tensor", "aten.split.Tensor", "aten.unsafe_split.Tensor"},
       QuantizerKind::kMoves,
       "Tensor self, int split_size, int dim=0",
       InferParts<SplitParts>,
       LowerParts<SplitParts>,
       {&kOnlySlices}},
      {{"aten.chunk.default", "aten.unsafe_chunk.default"},
       QuantizerKind::kMoves,
       "Tensor self, int chunks, int dim=0",
       InferParts<ChunkParts>,
       LowerParts<ChunkParts>,
       {&kOnlySlices}},
      {{"aten.unbind_copy.int", "aten.unbind.int"},
       QuantizerKind::kMoves,
       "Tensor self, int dim=0",
       InferParts<UnbindParts, true>,
       LowerParts<UnbindParts>,
       {&kOnlySlices}},
      {{"getitem"},
       QuantizerKind::kNone,
       "Tuple self, int index",
       InferGetItem,
       nullptr,
       {},
       Role::kGetItem},
  };
}

}  // namespace nforge::core
