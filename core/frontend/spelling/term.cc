#include "core/frontend/spelling/term.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/base/cost_limit.h"
#include "core/base/refusal.h"
#include "core/frontend/translation/layers.h"
#include "core/frontend/translation/movement.h"

namespace nforge::core::spelling {
namespace {

template <typename T>
ir::Constant Stored(DataType type, const Shape& shape, std::span<const double> values) {
  const ir::Interval range = ir::Interval{-0x1p62, 0x1p62}.Clamp(
      ir::Interval{static_cast<double>(MinValue(type)), static_cast<double>(MaxValue(type))});
  std::vector<T> stored;
  stored.reserve(values.size());
  for (const double value : values)
    stored.push_back(
        static_cast<T>(std::isnan(value) ? 0 : static_cast<int64_t>(range.Clamp(value))));
  return ir::Constant::FromValues<T>(type, shape, stored);
}

DataType CommonType(const Term& a, const Term& b) {
  if (IsFloat(a.type()) || IsFloat(b.type())) return DataType::kFloat32;
  if (a.type() == b.type()) return a.type();
  return a.type() == DataType::kInt64 || b.type() == DataType::kInt64 ? DataType::kInt64
                                                                      : DataType::kInt32;
}

Shape CommonShape(const Shape& a, const Shape& b) {
  const std::optional<Shape> out = Broadcast(a, b);
  if (!out) Refuse(ToString(a), " and ", ToString(b), " cannot be broadcast");
  return *out;
}

}  // namespace

int Term::Axis(int64_t axis) const { return RequireAxis(axis, rank()); }

Term Term::Values(DataType type, const Shape& shape, std::span<const double> values) const {
  if (IsFloat(type)) return With(g().Constant(ir::Constant::FromReals(shape, values))).As(type);
  if (type == DataType::kBool) {
    std::vector<uint8_t> flags;
    for (const double value : values) flags.push_back(value != 0 ? 1 : 0);
    return With(g().Constant(ir::Constant::FromValues<uint8_t>(type, shape, flags)));
  }
  const int bytes = ByteSize(type);
  return With(g().Constant(bytes == 1   ? Stored<uint8_t>(type, shape, values)
                           : bytes == 2 ? Stored<int16_t>(type, shape, values)
                           : bytes == 4 ? Stored<int32_t>(type, shape, values)
                                        : Stored<int64_t>(type, shape, values)));
}

Term Term::Filled(DataType type, const Shape& shape, double value) const {
  return Values(type, {}, std::array{value}).Expanded(shape);
}

Term Term::Counting(DataType type, const Shape& shape) const {
  CostLimit::Use(NumElements(shape), sizeof(double));
  std::vector<double> values(NumElements(shape));
  std::iota(values.begin(), values.end(), 0.0);
  return Values(type, shape, values);
}

Term Term::Number(double value) const {
  const bool is_whole = !IsFloat(type()) && std::isfinite(value) && value == std::floor(value);
  return Filled(
      !is_whole ? DataType::kFloat32 : (ByteSize(type()) == 8 ? type() : DataType::kInt32), {},
      value);
}

Term Term::As(DataType to) const {
  if (to == type()) return *this;
  return With(g().Call("aten._to_copy.default", {{"self", ref_}, {"dtype", to}}, to, shape()));
}

Term Term::Apply(std::string_view function) const {
  return With(Unary(g(), function, Real().ref_));
}

Term Term::Reduced(std::string_view reduction, Dims axes) const {
  const bool is_exact = ByteSize(type()) == 8 && !IsFloat(type()) && reduction != "mean.dim";
  return With(
      Reduce(g(), reduction, is_exact ? ref_ : Real().ref_, std::move(axes), /*keeps_axes=*/true));
}

Term Term::Clamped(double least, double most) const {
  if (IsFloat(type())) return With(Clamp(g(), Real().ref_, {least, most}));
  const Term raised = std::isfinite(least) ? Max(*this, least) : *this;
  return std::isfinite(most) ? Min(raised, most) : raised;
}

Term Term::IndexOfExtreme(int64_t axis, bool greatest) const {
  return With(g().Call(greatest ? "aten.argmax.default" : "aten.argmin.default",
                       {{"self", Real().ref_}, {"dim", int64_t{Axis(axis)}}, {"keepdim", true}},
                       DataType::kInt64, spelling::With(shape(), Axis(axis), 1)));
}

Term Term::Viewed(const Shape& shape) const { return With(Reshape(g(), ref_, shape)); }

Term Term::Around(int64_t axis) const {
  const Shape all = shape();
  return Viewed({Product(all, 0, Axis(axis)), size(axis), Product(all, Axis(axis) + 1, rank())});
}

Term Term::Expanded(const Shape& shape) const { return With(Expand(g(), ref_, shape)); }

Term Term::Moved(int64_t from, int64_t to) const {
  return With(MoveAxis(g(), ref_, Axis(from), Axis(to)));
}

Term Term::Sliced(int64_t axis, int64_t start, int64_t count, int64_t step) const {
  return With(Slice(g(), ref_, Axis(axis), start, count, step));
}

Term Term::Taken(int64_t axis, Dims indices) const {
  return With(Take(g(), ref_, Axis(axis), std::move(indices)));
}

Term Term::Picked(int64_t axis, const Term& indices) const {
  const Term list = indices.As(DataType::kInt64).Viewed({indices.count()});
  return With(g().Move("aten.index_select.default", ref_,
                       {{"self", ref_}, {"dim", int64_t{Axis(axis)}}, {"index", list.ref_}},
                       spelling::With(shape(), Axis(axis), list.count())));
}

Term Term::Gathered(int64_t axis, const Term& indices) const {
  Require(indices.rank() == rank(), "its indices have another rank than its input");
  const Term wide = indices.As(DataType::kInt64);
  return With(g().Move("aten.gather.default", ref_,
                       {{"self", ref_}, {"dim", int64_t{Axis(axis)}}, {"index", wide.ref_}},
                       wide.shape()));
}

Term Combine(std::string_view name, const Operand& a, const Operand& b) {
  const Term left = a.Beside(b), right = b.Beside(a);
  // Narrower integers would be taken for quantized values.
  const DataType common = CommonType(left, right),
                 type = ByteSize(common) < 4 ? DataType::kInt32 : common;
  const Term first = left.As(type);
  return left.With(Binary(left.g(), name, first.ref(), right.As(type).ref()));
}

Term operator/(const Operand& a, const Operand& b) {
  return Combine("div.Tensor", a.Beside(b).Real(), b);
}

Term Compare(std::string_view name, const Operand& a, const Operand& b) {
  const Term left = a.Beside(b), right = b.Beside(a);
  const DataType type = CommonType(left, right);
  return left.With(left.g().Call(absl::StrCat("aten.", name, ".Tensor"),
                                 {{"self", left.As(type).ref()}, {"other", right.As(type).ref()}},
                                 DataType::kBool, CommonShape(left.shape(), right.shape())));
}

Term Where(const Term& condition, const Operand& if_set, const Operand& if_clear) {
  const Term set = if_set.Beside(if_clear), clear = if_clear.Beside(if_set);
  const DataType type = CommonType(set, clear);
  return set.With(
      set.g().Call("aten.where.self",
                   {{"condition", condition.As(DataType::kBool).ref()},
                    {"self", set.As(type).ref()},
                    {"other", clear.As(type).ref()}},
                   type, CommonShape(condition.shape(), CommonShape(set.shape(), clear.shape()))));
}

Term Joined(std::span<const Term> parts, int64_t axis) {
  std::vector<Ref> present;
  for (const Term& part : parts) {
    if (part) present.push_back(part.ref());
  }
  Require(!present.empty(), "it joins no tensors");
  const Term& first = *std::ranges::find_if(parts, &Term::operator bool);
  return first.With(Concat(first.g(), present, first.Axis(axis)));
}

Term Multiplied(const Term& a, const Term& b) {
  const Term left = a.Real();
  return a.With(MatMul(a.g(), left.ref(), b.Real().ref()));
}

}  // namespace nforge::core::spelling
