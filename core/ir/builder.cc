#include "core/ir/builder.h"

#include <utility>
#include <vector>

#include "core/base/cost_limit.h"

namespace nforge::core::ir {
namespace {

using enum OpKind;

// LiteRT aborts on a PRELU of higher rank.
constexpr int kMaxPreluRank = 4;
// Operands of one concatenation, before copies of a tensor are doubled instead.
constexpr int64_t kMaxCopies = 8;
// Up to this many elements, an expanded constant operand is written out as the graph has it.
constexpr int64_t kMaxRepeatedOperand = 1 << 16;

Shape With(Shape shape, int axis, int64_t size) {
  shape[axis] = size;
  return shape;
}

// Drops axes of size 1, and merges neighbours that `part` broadcasts along or not alike.
void MergeBroadcastAxes(Shape& full, Shape& part) {
  Shape merged_full, merged_part;
  for (int axis = 0; axis < Rank(full); ++axis) {
    if (full[axis] == 1) continue;
    if (!merged_full.empty() && (merged_part.back() == 1) == (part[axis] == 1)) {
      merged_full.back() *= full[axis];
      merged_part.back() *= part[axis];
    } else {
      merged_full.push_back(full[axis]);
      merged_part.push_back(part[axis]);
    }
  }
  full = PadToRank(merged_full, 1);
  part = PadToRank(merged_part, 1);
}

}  // namespace

TensorId Builder::Add(Op op, Shape shape, std::optional<Quant> quant) {
  op.source = source_;
  return program_.AddOp(std::move(op), std::move(shape), quant);
}

TensorId Builder::Reshape(TensorId x, const Shape& shape) {
  if (program_.shape(x) == shape) return x;
  if (constant(x) != nullptr) return program_.AddConstant(constant(x)->Reshaped(shape));
  return Add({.kind = kReshape, .inputs = {x}}, shape);
}

TensorId Builder::Transpose(TensorId x, const Permutation& permutation) {
  if (permutation == IdentityPermutation(Rank(permutation))) return x;
  if (constant(x) != nullptr) return program_.AddConstant(constant(x)->Transposed(permutation));
  return Add({.kind = kTranspose, .inputs = {x}, .axes = permutation},
             Permute(shape(x), permutation));
}

TensorId Builder::AroundAxis(TensorId x, int axis) {
  const Shape in = shape(x);
  return Reshape(x, {Product(in, 0, axis), in[axis], Product(in, axis + 1, Rank(in))});
}

TensorId Builder::Slice(TensorId x, int axis, int64_t start, int64_t count, int64_t step) {
  const Shape in = shape(x);
  if (count == in[axis]) return x;
  if (constant(x) != nullptr)
    return program_.AddConstant(constant(x)->Sliced(axis, start, count, step));
  if (step > 1 && count > 1) return StridedSlice(x, axis, start, count, step);
  const Shape out = With(in, axis, count);
  if (Rank(in) > kMaxKernelRank) return Reshape(Slice(AroundAxis(x, axis), 1, start, count), out);
  return Add({.kind = kSlice, .inputs = {x}, .offsets = With(Dims(in.size()), axis, start)}, out);
}

// Cuts the axis into `count` groups of `step` elements, and keeps one element of each.
TensorId Builder::StridedSlice(TensorId x, int axis, int64_t start, int64_t count, int64_t step) {
  const Shape in = shape(x);
  const Shape out = With(in, axis, count);
  if (Rank(in) > kMaxKernelRank)
    return Reshape(Slice(AroundAxis(x, axis), 1, start, count, step), out);
  const int64_t length = count * step;
  // Groups that start early need no padding at the end.
  const int64_t first =
      std::clamp<int64_t>(in[axis] - length, std::max<int64_t>(start - step + 1, 0), start);
  const int64_t available = std::min(length, in[axis] - first);
  const Dims none(in.size());
  x = Pad(kPad, Slice(x, axis, first, available), none, With(none, axis, length - available));
  Shape grouped = out;
  grouped.insert(grouped.begin() + axis + 1, step);
  return Reshape(Slice(Reshape(x, grouped), axis + 1, start - first, 1), out);
}

TensorId Builder::Concat(std::span<const TensorId> parts, int axis) {
  if (parts.size() == 1) return parts[0];
  Shape out = With(shape(parts[0]), axis, 0);
  for (const TensorId part : parts) out[axis] += program_.shape(part)[axis];
  if (std::ranges::all_of(parts, [this](TensorId x) { return constant(x) != nullptr; })) {
    return FoldConcat(parts, axis, out);
  }
  if (Rank(out) > kMaxKernelRank) {
    std::vector<TensorId> merged;
    for (const TensorId part : parts) merged.push_back(AroundAxis(part, axis));
    return Reshape(Concat(merged, 1), out);
  }
  return Add({.kind = kConcat, .inputs = {parts.begin(), parts.end()}, .axes = {axis}}, out);
}

TensorId Builder::FoldConcat(std::span<const TensorId> parts, int axis, const Shape& shape) {
  CostLimit::Use(NumElements(shape), sizeof(double));
  std::vector<double> values(NumElements(shape));
  const int64_t row = Product(shape, axis, Rank(shape));
  std::optional<Quant> shared = constant(parts[0])->int8_quant();
  int64_t offset = 0;
  for (const TensorId part : parts) {
    const std::vector<double> reals = constant(part)->Reals();
    const int64_t run = Product(program_.shape(part), axis, Rank(shape));
    for (int64_t i = 0; i < std::ssize(reals); ++i)
      values[i / run * row + offset + i % run] = reals[i];
    offset += run;
    if (constant(part)->int8_quant() != shared) shared.reset();
  }
  const Constant joined = Constant::FromReals(shape, values);
  return program_.AddConstant(shared ? joined.Quantized(*shared) : joined);
}

TensorId Builder::Tile(TensorId x, int axis, int64_t times) {
  if (times <= kMaxCopies) return Concat(std::vector<TensorId>(times, x), axis);
  const TensorId half = Tile(x, axis, times / 2);
  std::vector<TensorId> parts = {half, half};
  if (times % 2 == 1) parts.push_back(x);
  return Concat(parts, axis);
}

TensorId Builder::Expand(TensorId x, const Shape& shape) {
  const Shape in = PadToRank(program_.shape(x), Rank(shape));
  x = Reshape(x, in);
  if (constant(x) != nullptr) return program_.AddConstant(constant(x)->Expanded(shape));
  for (int axis = Rank(shape) - 1; axis >= 0; --axis) x = Tile(x, axis, shape[axis] / in[axis]);
  return x;
}

TensorId Builder::Pad(OpKind kind, TensorId x, const Dims& before, const Dims& after,
                      double value) {
  const Shape in = shape(x);
  Shape out = in;
  for (int axis = 0; axis < Rank(in); ++axis) out[axis] += before[axis] + after[axis];
  if (out == in) return x;
  if (Rank(in) <= kMaxKernelRank) {
    return Add({.kind = kind, .inputs = {x}, .offsets = before, .value = value}, out);
  }
  for (int axis = 0; axis < Rank(in); ++axis) {
    if (out[axis] == in[axis]) continue;
    const Shape padded = With(shape(x), axis, out[axis]);
    x = Reshape(Pad(kind, AroundAxis(x, axis), {0, before[axis], 0}, {0, after[axis], 0}, value),
                padded);
  }
  return x;
}

TensorId Builder::FoldPointwise(const Op& op, const Shape& shape) {
  // Along an axis where both operands only repeat, so does the result.
  const Constant a = constant(op.inputs.front())->Compact(),
                 b = constant(op.inputs.back())->Compact();
  const Shape distinct = Broadcast(a.shape(), b.shape()).value_or(shape);
  std::vector<double> values = a.Expanded(distinct).Reals();
  const std::vector<double> others = b.Expanded(distinct).Reals();
  for (size_t i = 0; i < values.size(); ++i) values[i] = Evaluate(op, values[i], others[i]);
  return program_.AddConstant(Constant::FromReals(distinct, values).Expanded(shape));
}

TensorId Builder::LeftToBroadcast(TensorId x) {
  if (constant(x) == nullptr || NumElements(program_.shape(x)) <= kMaxRepeatedOperand ||
      !constant(x)->repeats())
    return x;
  return program_.AddConstant(constant(x)->Compact());
}

TensorId Builder::Unary(Op op, TensorId x) {
  const Shape in = shape(x);
  op.inputs = {x};
  if (constant(x) != nullptr) return FoldPointwise(op, in);
  if (Rank(in) <= kMaxKernelRank) return Add(std::move(op), in);
  return Reshape(Unary(std::move(op), Reshape(x, {NumElements(in)})), in);
}

TensorId Builder::Requantize(TensorId x, Quant quant) {
  return Add({.kind = kRequantize, .inputs = {x}}, shape(x), quant);
}

bool Builder::IsConstantEqualTo(TensorId x, double value) const {
  return constant(x) != nullptr && constant(x)->RealRange() == Interval{value, value};
}

TensorId Builder::Binary(OpKind kind, TensorId a, TensorId b) {
  const Shape out = Broadcast(shape(a), shape(b)).value_or(Shape{});
  a = Reshape(a, PadToRank(shape(a), Rank(out)));
  b = Reshape(b, PadToRank(shape(b), Rank(out)));
  if (constant(a) != nullptr && constant(b) != nullptr)
    return FoldPointwise({.kind = kind, .inputs = {a, b}}, out);

  // The converter would remove these, and with them any change of quantization.
  const double neutral = kind == kMul ? 1 : 0;
  if ((kind == kAdd || kind == kSub || kind == kMul) && IsConstantEqualTo(b, neutral))
    return Expand(a, out);
  if ((kind == kAdd || kind == kMul) && IsConstantEqualTo(a, neutral)) return Expand(b, out);

  if (shape(a) != out && shape(b) != out) {
    TensorId& grown = constant(a) == nullptr ? a : b;
    grown = Expand(grown, out);
  }
  if (constant(a) == nullptr && shape(a) == out) b = LeftToBroadcast(b);
  if (constant(b) == nullptr && shape(b) == out) a = LeftToBroadcast(a);
  const int max_rank = kind == kPrelu ? kMaxPreluRank : kMaxKernelRank;
  if (Rank(out) <= max_rank) return Add({.kind = kind, .inputs = {a, b}}, out);

  const bool a_is_full = shape(a) == out;
  TensorId& full = a_is_full ? a : b;
  TensorId& part = a_is_full ? b : a;
  Shape full_shape = out, part_shape = shape(part);
  MergeBroadcastAxes(full_shape, part_shape);
  if (Rank(full_shape) > max_rank) {
    part = Expand(part, out);
    full_shape = part_shape = {NumElements(out)};
  }
  full = Reshape(full, full_shape);
  part = Reshape(part, part_shape);
  return Reshape(Add({.kind = kind, .inputs = {a, b}}, full_shape), out);
}

TensorId Builder::Softmax(TensorId x, int axis) {
  const Shape in = shape(x);
  if (Rank(in) > kMaxKernelRank) return Reshape(Softmax(AroundAxis(x, axis), 1), in);
  return Add({.kind = kSoftmax, .inputs = {x}, .axes = {axis}}, in);
}

TensorId Builder::Reduce(OpKind kind, TensorId x, const Dims& axes) {
  Shape in = shape(x), out = in;
  for (const int64_t axis : axes) out[axis] = 1;
  if (Rank(in) <= kMaxKernelRank) return Add({.kind = kind, .inputs = {x}, .axes = axes}, out);

  // Brings the reduced axes together at the end. That moves nothing if they are there already.
  Permutation order;
  for (int axis = 0; axis < Rank(in); ++axis) {
    if (std::ranges::count(axes, axis) == 0) order.push_back(axis);
  }
  order.insert(order.end(), axes.begin(), axes.end());
  Shape merged_in = in, merged_out = out;
  MergeBroadcastAxes(merged_in, merged_out);
  if (Rank(merged_in) > kMaxKernelRank || merged_in == merged_out) {
    x = Reshape(Transpose(x, order), {NumElements(out), NumElements(in) / NumElements(out)});
    return Reshape(Reduce(kind, x, {1}), out);
  }
  Dims merged_axes;
  for (int axis = 0; axis < Rank(merged_in); ++axis) {
    if (merged_out[axis] == 1) merged_axes.push_back(axis);
  }
  return Reshape(Reduce(kind, Reshape(x, merged_in), merged_axes), out);
}

}  // namespace nforge::core::ir
