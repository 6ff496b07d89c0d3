#include <cmath>
#include <limits>

#include "core/builtins/float_call.h"

namespace nforge::core::builtins {
namespace {

using enum Builtin;
using litert::TensorType;

// Over the last axis of a matrix.
int Normalized(SubgraphBuilder& b, int rows, double eps, bool centres) {
  if (centres) rows = b.Binary(SUB, rows, b.Reduce(MEAN, rows, {1}));
  return b.Binary(MUL, rows,
                  b.Unary(RSQRT, b.Binary(ADD, b.Reduce(MEAN, b.Unary(SQUARE, rows), {1}), eps)));
}

int WithWeightAndBias(const FloatCall& call, int x, const Shape& shape) {
  SubgraphBuilder& b = call.b();
  if (call.Has("weight")) x = b.Binary(MUL, x, b.Reshape(call.In("weight"), shape));
  return call.Has("bias") ? b.Binary(ADD, x, b.Reshape(call.In("bias"), shape)) : x;
}

template <bool kCentres>
int LayerNorm(FloatCall& call) {
  const int64_t depth = NumElements(call.Ints("normalized_shape"));
  Require(depth > 0, "its shape is empty");
  const int rows = call.b().Reshape(call.RealIn(), {NumElements(call.in()) / depth, depth});
  return WithWeightAndBias(
      call,
      Normalized(call.b(), rows, call.Real("eps", std::numeric_limits<float>::epsilon()), kCentres),
      {depth});
}

int GroupNorm(FloatCall& call) {
  SubgraphBuilder& b = call.b();
  const Shape& in = call.in();
  Require(Rank(in) >= 2 && NumElements(in) > 0, "its input has no channels");
  Require(!call.Has("use_input_stats") || call.Bool("use_input_stats"),
          "it uses running statistics");
  const int64_t groups =
      call.Has("use_input_stats") ? in[1] : call.Int(call.Has("group") ? "group" : "num_groups");
  Require(groups > 0 && in[1] % groups == 0, "it has ", groups, " groups");
  const int x =
      Normalized(b, b.Reshape(call.RealIn(), {in[0] * groups, NumElements(in) / in[0] / groups}),
                 call.Real("eps"), true);
  return WithWeightAndBias(call, b.Reshape(x, {in[0], in[1], Product(in, 2, Rank(in))}),
                           {in[1], 1});
}

Dims ReducedAxes(const FloatCall& call) {
  return call.Ints("dim").empty() ? IdentityPermutation(Rank(call.in())) : call.Ints("dim");
}

int VectorNorm(FloatCall& call) {
  SubgraphBuilder& b = call.b();
  const double order = call.Real("ord");
  Require(order == 1 || order == 2, "its order is ", order);
  const int sum =
      b.Reduce(SUM, b.Unary(order == 1 ? ABS : SQUARE, call.RealIn()), ReducedAxes(call));
  return order == 1 ? sum : b.Unary(SQRT, sum);
}

int Variance(FloatCall& call) {
  SubgraphBuilder& b = call.b();
  const int x = call.RealIn(), mean = b.Reduce(MEAN, x, ReducedAxes(call));
  const double count =
      static_cast<double>(NumElements(call.in())) / static_cast<double>(NumElements(b.shape(mean)));
  return b.Binary(DIV, b.Reduce(SUM, b.Unary(SQUARE, b.Binary(SUB, x, mean)), ReducedAxes(call)),
                  std::max(count - call.Real("correction", call.Real("unbiased", 1)), 0.0));
}

int Attention(FloatCall& call) {
  SubgraphBuilder& b = call.b();
  const int query = call.RealIn();
  // With grouped heads, each of a key's or a value's serves several of the query's.
  const auto with_heads = [&](int x) {
    Shape own = b.shape(x);
    const Shape wanted = b.shape(query);
    if (!call.Bool("enable_gqa") || Rank(own) < 3 || Rank(wanted) < 3) return x;
    const int axis = Rank(own) - 3;
    const int64_t heads = wanted.end()[-3];
    Require(own[axis] > 0 && heads % own[axis] == 0, "its heads cannot be grouped");
    Shape grouped = own;
    grouped.insert(grouped.begin() + axis + 1, 1);
    CostLimit::Keep(heads, sizeof(int));
    const std::vector<int> copies(heads / std::exchange(own[axis], heads), b.Reshape(x, grouped));
    return b.Reshape(b.Concat(copies, axis + 1), own);
  };
  const int key = with_heads(call.In("key"));
  const int rank = Rank(b.shape(key));
  Require(rank >= 2 && call.Real("dropout_p") == 0, "it has dropout, or its key is no matrix");
  Permutation swapped = IdentityPermutation(rank);
  std::swap(swapped[rank - 1], swapped[rank - 2]);
  const double scale = call.Real("scale", 1 / std::sqrt(static_cast<double>(b.shape(key).back())));
  int scores = b.Binary(MUL, b.MatMul(query, b.Transpose(key, swapped)), scale);
  const Shape all = b.shape(scores), matrix(all.end() - 2, all.end());
  if (call.Bool("is_causal")) {
    CostLimit::Use(NumElements(matrix), sizeof(double));
    std::vector<double> mask(NumElements(matrix));
    for (int64_t i = 0; i < std::ssize(mask); ++i)
      mask[i] = i % matrix[1] > i / matrix[1] ? -ir::kInfinity : 0;
    scores = b.Binary(ADD, scores, b.Constant(ir::Constant::FromReals(matrix, mask)));
  }
  if (call.Has("attn_mask")) {
    const int mask = call.In("attn_mask");
    scores = b.type(mask) == TensorType::BOOL ? b.Select(mask, scores, b.Scalar(-ir::kInfinity))
                                              : b.Binary(ADD, scores, mask);
  }
  const int weights = b.AlongAxis(SOFTMAX, scores, -1);
  return b.MatMul(weights, with_heads(call.In("value")));
}

int CumulativeSum(FloatCall& call) {
  SubgraphBuilder& b = call.b();
  const int x = call.RealIn();
  return b.Add(CUMSUM, {x, b.Integers({call.Axis()}, {})}, b.Like(x, call.in()),
               OptionsTable::Make(Options::Cumsum, litert::CreateDefaultOptions));
}

template <Builtin kCode>
int IndexOfExtreme(FloatCall& call) {
  SubgraphBuilder& b = call.b();
  const int x =
      call.Has("dim") ? call.RealIn() : b.Reshape(call.RealIn(), {1, NumElements(call.in())});
  const int axis = call.Has("dim") ? call.Axis() : 1;
  Shape out = b.shape(x);
  out.erase(out.begin() + axis);
  return b.Add(kCode, {x, b.Integers({axis})}, {.type = TensorType::INT32, .shape = out},
               OptionsTable::Make(kCode == ARG_MAX ? Options::ArgMax : Options::ArgMin,
                                  litert::CreateIndexOptions, TensorType::INT32));
}

int Gathered(SubgraphBuilder& b, int table, int axis, int indices) {
  Shape out = b.shape(table);
  out[RequireAxis(axis, Rank(out))] = NumElements(b.shape(indices));
  return b.Add(GATHER, {table, b.Reshape(b.Cast(indices, TensorType::INT32), {out[axis]})},
               b.Like(table, out),
               OptionsTable::Make(Options::Gather, litert::CreateGatherOptions, axis, 0));
}

int Converted(FloatCall& call) { return call.In(); }

// One gather from the flattened tensor.
int GatherElements(FloatCall& call) {
  SubgraphBuilder& b = call.b();
  const Shape &in = call.in(), &out = call.ShapeOf("index");
  const int axis = call.Axis();
  Require(Rank(out) == Rank(in), "its indices do not fit its input");
  for (int own = 0; own < Rank(in); ++own)
    Require(own == axis || out[own] <= in[own], "its indices do not fit its input");
  CostLimit::Use(NumElements(out), sizeof(int64_t));
  Dims starts(NumElements(out)), strides = ContiguousStrides(in);
  const auto step = static_cast<double>(std::exchange(strides[axis], 0));
  for (int64_t i = 0; i < std::ssize(starts); ++i) {
    for (int64_t rest = i, own = Rank(out) - 1; own >= 0; rest /= out[own--])
      starts[i] += rest % out[own] * strides[own];
  }
  const int table = b.Reshape(call.In(), {NumElements(in)});
  const int steps = b.Binary(MUL, call.In("index"), step);
  return Gathered(b, table, 0, b.Binary(ADD, steps, b.Integers(starts, out)));
}

// Indices for axes that follow each other, as one gather from those axes flattened.
int Index(FloatCall& call) {
  SubgraphBuilder& b = call.b();
  const Shape& in = call.in();
  const std::span<const Value> indices = call.Get("indices").items;
  const auto is_given = [](const Value& value) { return value.kind == Value::kNode; };
  const int first = static_cast<int>(std::ranges::find_if(indices, is_given) - indices.begin()),
            end = first + static_cast<int>(std::ranges::count_if(indices, is_given));
  Require(first < end && end <= Rank(in) &&
              std::ranges::all_of(indices.subspan(first, end - first), is_given),
          "its indices are for axes that lie apart");
  int flat = -1;
  for (int axis = first; axis < end; ++axis) {
    const int given = call.TensorOf(indices[axis].node());
    Require(b.type(given) == TensorType::INT32, "it is indexed by a mask");
    const auto length = static_cast<double>(in[axis]);
    const int turns = b.Cast(b.Binary(LESS, given, 0.0), TensorType::INT32);
    const int index = b.Binary(ADD, given, b.Binary(MUL, turns, length));
    flat = flat < 0 ? index : b.Binary(ADD, b.Binary(MUL, flat, length), index);
  }
  return Gathered(b,
                  b.Reshape(call.In(), {Product(in, 0, first), Product(in, first, end),
                                        Product(in, end, Rank(in))}),
                  1, flat);
}

int IndexSelect(FloatCall& call) {
  const int table = call.In();
  return call.Has("indices") ? Gathered(call.b(), table, 0, call.In("indices"))
                             : Gathered(call.b(), table, call.Axis(), call.In("index"));
}

// Each element of an axis comes from where `source` says.
int Rearranged(SubgraphBuilder& b, int x, int axis, int64_t count,
               absl::FunctionRef<int64_t(int64_t)> source) {
  CostLimit::Use(count, sizeof(int64_t));
  Dims indices(count);
  for (int64_t i = 0; i < count; ++i) indices[i] = source(i);
  return Gathered(b, x, axis, b.Integers(indices));
}

int Flip(FloatCall& call) {
  int x = call.In();
  for (const int64_t given : call.Ints("dims")) {
    const int axis = RequireAxis(given, Rank(call.in()));
    const int64_t length = call.in()[axis];
    x = Rearranged(call.b(), x, axis, length, [length](int64_t i) { return length - 1 - i; });
  }
  return x;
}

int Roll(FloatCall& call) {
  SubgraphBuilder& b = call.b();
  const Dims shifts = call.Ints("shifts"),
             axes = call.Ints("dims").empty() ? Dims{0} : call.Ints("dims");
  Require(shifts.size() == axes.size() && NumElements(call.in()) > 0,
          "it needs a shift for each axis");
  int x = call.Ints("dims").empty() ? b.Reshape(call.In(), {NumElements(call.in())}) : call.In();
  for (size_t i = 0; i < axes.size(); ++i) {
    const int axis = RequireAxis(axes[i], Rank(b.shape(x)));
    const int64_t length = b.shape(x)[axis], shift = (shifts[i] % length + length) % length;
    if (shift > 0)
      x = b.Concat({b.Slice(x, axis, length - shift, shift), b.Slice(x, axis, 0, length - shift)},
                   axis);
  }
  return x;
}

// Definitions write only rows of the middle one of three axes. No builtin of TFLite Micro's does,
// so each row is held against each place.
int PutRows(FloatCall& call) {
  SubgraphBuilder& b = call.b();
  const std::span<const Value> indices = call.Get("indices").items;
  Require(Rank(call.in()) == 3 && indices.size() == 2 && indices[0].kind == Value::kNone &&
              indices[1].kind == Value::kNode,
          call.node().why_not_spelled);
  const int x = call.In(), values = call.In("values"), places = call.TensorOf(indices[1].node());
  const int64_t rows = call.in()[1], count = NumElements(b.shape(places));
  Require(rows * count <= 1 << 24, "it writes ", count, " of ", rows,
          " rows at places that are known only when it runs");
  const int hits = b.Cast(
      b.Binary(EQUAL, b.Integers(IdentityPermutation(static_cast<int>(rows)), {rows, 1}), places),
      TensorType::FLOAT32);
  if (call.Bool("accumulate"))
    return b.Binary(
        ADD, x, b.MatMul(b.Reshape(hits, {1, rows, count}), b.Cast(values, TensorType::FLOAT32)));
  if (count == 1) return b.Select(hits, values, x);
  const int last = b.Reduce(
      REDUCE_MAX,
      b.Binary(MUL, hits,
               b.Binary(ADD, b.Integers(IdentityPermutation(static_cast<int>(count))), 1.0)),
      {1});
  const int written = Gathered(b, values, 1, b.Binary(MAXIMUM, b.Binary(SUB, last, 1.0), 0.0));
  return b.Select(last, written, x);
}

// TFLite Micro lacks this builtin, and a warning says so.
std::vector<int> TopK(FloatCall& call) {
  SubgraphBuilder& b = call.b();
  Permutation order = IdentityPermutation(Rank(call.in()));
  std::swap(order[call.Axis()], order.back());
  const auto oriented = [&](int x) { return call.Bool("largest") ? x : b.Unary(NEG, x); };
  const int x = b.Transpose(oriented(call.RealIn()), order);
  Shape out = b.shape(x);
  Require(call.Int("k") > 0 && call.Int("k") <= out.back(), "it takes ", call.Int("k"), " of ",
          out.back());
  out.back() = call.Int("k");
  const int values = b.AddTensor({.shape = out}),
            indices = b.AddTensor({.type = TensorType::INT32, .shape = out});
  b.AddOperator({TOPK_V2, {x, b.Integers({out.back()}, {})}, {values, indices}});
  return {oriented(b.Transpose(values, order)), b.Transpose(indices, order)};
}

// PyTorch spaces its samples by a given factor even where the size was rounded.
double Spacing(const FloatCall& call, int axis) {
  const std::span<const Value> factors = call.Get("scale_factors").items;
  return factors.empty()
             ? static_cast<double>(call.in()[axis]) / static_cast<double>(call.out()[axis])
             : 1 / factors[axis - 2].real;
}

int Nearest(FloatCall& call) {
  int x = call.In();
  for (int axis = 2; axis < Rank(call.in()); ++axis) {
    const auto spacing = static_cast<float>(Spacing(call, axis));
    x = Rearranged(call.b(), x, axis, call.out()[axis], [&](int64_t i) {
      return std::min(static_cast<int64_t>(static_cast<float>(i) * spacing), call.in()[axis] - 1);
    });
  }
  return x;
}

int Bilinear(FloatCall& call) {
  SubgraphBuilder& b = call.b();
  const bool aligns = call.Bool("align_corners");
  const Shape& out = call.out();
  for (const int axis : {2, 3})
    Require(aligns || std::abs(Spacing(call, axis) * static_cast<double>(out[axis]) -
                               static_cast<double>(call.in()[axis])) < 1e-4,
            "its scale factor gives no whole size");
  const int x = b.Transpose(call.RealIn(), ChannelsLast());
  return b.Transpose(
      b.Add(RESIZE_BILINEAR, {x, b.Integers({out[2], out[3]})},
            b.Like(x, Permute(out, ChannelsLast())),
            OptionsTable::Make(Options::ResizeBilinear, litert::CreateResizeBilinearOptions, aligns,
                               !aligns)),
      Inverse(ChannelsLast()));
}

int Range(FloatCall& call) {
  CostLimit::Use(NumElements(call.out()), sizeof(double));
  std::vector<double> values(NumElements(call.out()));
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = call.Real("start") + static_cast<double>(i) * call.Real("step");
  return call.b().Constant(ir::Constant::FromReals(call.out(), values));
}

constexpr FloatKernel kTensorKernels[] = {
    {"layer_norm.default native_layer_norm.default", LayerNorm<true>},
    {"rms_norm.default", LayerNorm<false>},
    {"group_norm.default native_group_norm.default instance_norm.default", GroupNorm},
    {"linalg_vector_norm.default", VectorNorm},
    {"var.dim var.correction", Variance},
    {"log_softmax.int _log_softmax.default",
     [](FloatCall& c) { return c.b().AlongAxis(LOG_SOFTMAX, c.RealIn(), c.Axis()); }},
    {"scaled_dot_product_attention.default", Attention},

    {"gather.default", GatherElements},
    {"_to_copy.default to.dtype to.dtype_layout to.device type_as.default", Converted},
    {"cumsum.default", CumulativeSum},
    {"argmax.default", IndexOfExtreme<ARG_MAX>},
    {"argmin.default", IndexOfExtreme<ARG_MIN>},
    {.names = "topk.default", .build_all = TopK},
    {"embedding.default index_select.default", IndexSelect},
    {"index.Tensor", Index, /*is_for_variables=*/true},
    {"flip.default", Flip},
    {"roll.default", Roll},
    {"index_put.default", PutRows},
    {"upsample_nearest1d.vec upsample_nearest2d.vec", Nearest},
    {"upsample_bilinear2d.vec", Bilinear},
    {"arange.default arange.start arange.start_step", Range},
};

}  // namespace

std::span<const FloatKernel> TensorKernels() { return kTensorKernels; }

}  // namespace nforge::core::builtins
