#include <algorithm>
#include <numeric>

#include "core/frontend/litert/source_operator.h"
#include "core/frontend/translation/movement.h"

namespace nforge::core::litert {
namespace {

using enum Builtin;

// The result's shape says it all, also where the model computes it from a batch size.
void TranslateView(SourceOperator& op) {
  op.Result(Reshape(op.g(), op.Moved(), op.output().shape));
}

void TranslateTranspose(SourceOperator& op) {
  const Ref x = op.Moved();
  Permutation order = op.Ints(1);
  for (int64_t& axis : order) axis = RequireAxis(axis, op.g().rank(x));
  op.Result(Transpose(op.g(), x, order));
}

void TranslateSlice(SourceOperator& op) {
  Ref x = op.Moved();
  const Shape in = op.g().shape(x);
  const Dims begin = op.Ints(1), size = op.Ints(2);
  Require(begin.size() == in.size() && size.size() == in.size(),
          "it needs a start and a size for each axis");
  for (int axis = 0; axis < Rank(in); ++axis)
    x = Slice(op.g(), x, axis, begin[axis], size[axis] == -1 ? in[axis] - begin[axis] : size[axis]);
  op.Result(x);
}

void TranslateStridedSlice(SourceOperator& op) {
  GraphWriter& g = op.g();
  const auto& options = op.options<StridedSliceOptions>(Options::StridedSlice);
  Require(options.ellipsis_mask() == 0 && options.new_axis_mask() == 0 && !options.end_is_offset(),
          "it has an ellipsis, a new axis or a relative end");
  Ref x = op.Moved();
  const Shape in = g.shape(x);
  const Dims begin = op.Ints(1), end = op.Ints(2), steps = op.Ints(3);
  Require(begin.size() <= in.size() && end.size() == begin.size() && steps.size() == begin.size(),
          "its bounds do not fit its input");
  Shape out;
  for (int axis = 0; axis < Rank(begin); ++axis) {
    const auto has = [axis](int mask) { return (mask >> axis & 1) != 0; };
    const int64_t far = steps[axis] > 0 ? INT32_MAX : INT32_MIN;
    const Span span =
        Span::Of(has(options.begin_mask()) ? -1 - far : begin[axis],
                 has(options.end_mask()) || has(options.shrink_axis_mask()) ? far : end[axis],
                 steps[axis], in[axis]);
    x = Slice(g, x, axis, span.start, has(options.shrink_axis_mask()) ? 1 : span.count,
              steps[axis]);
    if (!has(options.shrink_axis_mask())) out.push_back(span.count);
  }
  out.insert(out.end(), in.begin() + Rank(begin), in.end());
  op.Result(Reshape(g, x, out));
}

void TranslateSplit(SourceOperator& op) {
  GraphWriter& g = op.g();
  const Ref x = op.Moved(op.code() == SPLIT ? 1 : 0);
  const bool unpacks = op.code() == UNPACK;
  const int axis = RequireAxis(unpacks ? op.options<PackOptions>(Options::Unpack).axis()
                                       : op.Int(op.code() == SPLIT ? 0 : 2),
                               g.rank(x));
  const int64_t length = g.shape(x)[axis];
  Dims sizes =
      op.code() == SPLIT_V ? op.Ints(1) : Dims(op.output_count(), length / op.output_count());
  if (auto* const rest = std::ranges::find(sizes, -1); rest != sizes.end())
    *rest = length - 1 - std::accumulate(sizes.begin(), sizes.end(), int64_t{0});
  Shape slab = g.shape(x);
  slab.erase(slab.begin() + axis);
  for (const Ref part : Split(g, x, axis, sizes))
    op.Result(unpacks ? Reshape(g, part, slab) : part);
}

void TranslateConcatenation(SourceOperator& op) {
  const auto& options = op.options<ConcatenationOptions>(Options::Concatenation);
  Require(options.activation() == Activation::NONE, "it has a fused activation");
  std::vector<Ref> parts;
  parts.reserve(op.input_count());
  for (int i = 0; i < op.input_count(); ++i) parts.push_back(op.In(i));
  op.Result(Concat(op.g(), parts, options.axis()));
}

void TranslatePack(SourceOperator& op) {
  GraphWriter& g = op.g();
  const int axis =
      RequireAxis(op.options<PackOptions>(Options::Pack).axis(), Rank(op.input(0).shape) + 1);
  Shape slab = op.input(0).shape;
  slab.insert(slab.begin() + axis, 1);
  std::vector<Ref> parts;
  parts.reserve(op.input_count());
  for (int i = 0; i < op.input_count(); ++i) parts.push_back(Reshape(g, op.Moved(i), slab));
  op.Result(Concat(g, parts, axis));
}

void TranslateGather(SourceOperator& op) {
  const auto& options = op.options<GatherOptions>(Options::Gather);
  Require(options.batch_dims() == 0, "it has batch axes");
  const Ref x = op.Moved();
  op.Result(Gather(op.g(), x, RequireAxis(options.axis(), op.g().rank(x)), op.Ints(1),
                   op.input(1).shape));
}

struct Amounts {
  Dims before;
  Dims after;
};

Amounts ReadAmounts(const SourceOperator& op, int index) {
  const Dims pairs = op.Ints(index);
  Require(pairs.size() % 2 == 0 && std::ranges::min(pairs) >= 0,
          "its amounts are negative, or not in pairs");
  Amounts amounts;
  for (size_t i = 0; i < pairs.size(); ++i)
    (i % 2 == 0 ? amounts.before : amounts.after).push_back(pairs[i]);
  return amounts;
}

void TranslatePad(SourceOperator& op) {
  const Ref x = op.Moved();
  const auto [before, after] = ReadAmounts(op, 1);
  if (op.code() != MIRROR_PAD) {
    Require(!op.Has(2) || (op.input(2).type == op.output().type &&
                           op.input(2).HasQuantizationOf(op.output())),
            "its value is not quantized as its input is");
    return op.Result(Pad(op.g(), x, before, after, "constant",
                         op.Has(2) ? ConstantOf(op.input(2)).Reals()[0] : 0));
  }
  const bool repeats_edge = op.options<MirrorPadOptions>(Options::MirrorPad).symmetric();
  Require(!repeats_edge || std::ranges::max(op.Ints(1)) <= 1,
          "it mirrors more than one element, with the edge");
  op.Result(Pad(op.g(), x, before, after, repeats_edge ? "replicate" : "reflect"));
}

void TranslateDepthAndSpace(SourceOperator& op) {
  GraphWriter& g = op.g();
  const bool to_space = op.code() == DEPTH_TO_SPACE;
  const int64_t b =
      op.options<BlockOptions>(to_space ? Options::DepthToSpace : Options::SpaceToDepth).size();
  const Ref x = op.Moved();
  const Shape in = g.shape(x);
  Require(Rank(in) == 4 && b > 0 && b <= 4096,
          "its input is no image, or its block size is out of range");
  const int64_t n = in[0], h = in[1], w = in[2], c = in[3];
  op.Result(to_space
                ? Shuffle(g, x, {n * h, w, b, c / b}, {0, 2, 1, 3}, {n, h * b, w * b, c / b / b})
                : Shuffle(g, x, {n * (h / b), b, w / b, b * c}, {0, 2, 1, 3},
                          {n, h / b, w / b, c * b * b}));
}

// TensorFlow spells a dilated convolution with these two.
void TranslateBatchAndSpace(SourceOperator& op) {
  GraphWriter& g = op.g();
  Ref x = op.Moved();
  Dims block = op.Ints(1);
  auto [before, after] = ReadAmounts(op, 2);
  // A sequence is an image that is one column wide.
  const bool is_sequence = g.rank(x) == 3 && block.size() == 1 && before.size() == 1;
  if (is_sequence) {
    x = Reshape(g, x, {g.shape(x)[0], g.shape(x)[1], 1, g.shape(x)[2]});
    block.push_back(1);
    before.push_back(0);
    after.push_back(0);
  }
  const auto result = [&](Ref y) {
    op.Result(is_sequence ? Reshape(g, y, {g.shape(y)[0], g.shape(y)[1], g.shape(y)[3]}) : y);
  };
  Require(g.rank(x) == 4 && block.size() == 2 && before.size() == 2 &&
              std::ranges::min(block) > 0 && std::ranges::max(block) <= 4096,
          "it does not work on images");
  const int64_t bh = block[0], bw = block[1];
  if (op.code() == SPACE_TO_BATCH_ND)
    x = Pad(g, x, {0, before[0], before[1], 0}, {0, after[0], after[1], 0});
  const Shape in = g.shape(x);
  const int64_t n = in[0], h = in[1], w = in[2], c = in[3];
  if (op.code() == SPACE_TO_BATCH_ND)
    return result(Shuffle(g, x, {n * (h / bh), bh, w / bw, bw, c}, {1, 3, 0, 2, 4},
                          {n * bh * bw, h / bh, w / bw, c}));
  x = Shuffle(g, x, {bh, bw, n / bh / bw * h, w, c}, {2, 0, 3, 1, 4},
              {n / bh / bw, h * bh, w * bw, c});
  result(Pad(g, x, {0, -before[0], -before[1], 0}, {0, -after[0], -after[1], 0}));
}

void TranslateReverse(SourceOperator& op) {
  Ref x = op.Moved();
  for (const int64_t given : op.Ints(1)) {
    const int axis = RequireAxis(given, op.g().rank(x));
    const int64_t length = op.g().shape(x)[axis];
    x = Slice(op.g(), x, axis, length - 1, length, -1);
  }
  op.Result(x);
}

constexpr Translator kMovingOperators[] = {
    {RESHAPE, TranslateView},
    {SQUEEZE, TranslateView, false},
    {EXPAND_DIMS, TranslateView, false},
    {TRANSPOSE, TranslateTranspose},
    {SLICE, TranslateSlice},
    {STRIDED_SLICE, TranslateStridedSlice, false},
    {SPLIT, TranslateSplit, false},
    {SPLIT_V, TranslateSplit, false},
    {UNPACK, TranslateSplit, false},
    {CONCATENATION, TranslateConcatenation},
    {PACK, TranslatePack, false},
    {GATHER, TranslateGather, false},
    {REVERSE_V2, TranslateReverse, false},
    {PAD, TranslatePad},
    {PADV2, TranslatePad},
    {MIRROR_PAD, TranslatePad},
    {TILE, [](SourceOperator& op) { op.Result(Tile(op.g(), op.Moved(), op.Ints(1))); }, false},
    {BROADCAST_TO, [](SourceOperator& op) { op.Result(Expand(op.g(), op.Moved(), op.Ints(1))); },
     false},
    {DEPTH_TO_SPACE, TranslateDepthAndSpace, false},
    {SPACE_TO_DEPTH, TranslateDepthAndSpace, false},
    {BATCH_TO_SPACE_ND, TranslateBatchAndSpace, false},
    {SPACE_TO_BATCH_ND, TranslateBatchAndSpace, false},
};

}  // namespace

std::span<const Translator> MovingOperators() { return kMovingOperators; }

}  // namespace nforge::core::litert
