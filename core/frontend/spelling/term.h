#ifndef NFORGE_CORE_FRONTEND_SPELLING_TERM_H_
#define NFORGE_CORE_FRONTEND_SPELLING_TERM_H_

#include <span>
#include <string_view>
#include <vector>

#include "core/frontend/translation/graph_writer.h"

namespace nforge::core::spelling {

// A tensor of a graph that is being written, so that a formula can read like one. Types are
// promoted as PyTorch does it. Everything throws Refusal for what does not fit.
class Term {
 public:
  // It is absent, as a bias may be.
  Term() = default;
  Term(GraphWriter& writer, Ref ref) : writer_(&writer), ref_(ref) {}

  explicit operator bool() const { return static_cast<bool>(ref_); }
  GraphWriter& g() const { return *writer_; }
  Ref ref() const { return ref_; }
  Shape shape() const { return g().shape(ref_); }
  int rank() const { return g().rank(ref_); }
  DataType type() const { return g().type(ref_); }
  int64_t count() const { return NumElements(shape()); }
  // These count a negative axis from the end.
  int Axis(int64_t axis) const;
  int64_t size(int64_t axis) const { return shape()[Axis(axis)]; }

  // Other tensors of the same graph.
  Term With(Ref other) const { return {g(), other}; }
  Term Values(DataType type, const Shape& shape, std::span<const double> values) const;
  Term Filled(DataType type, const Shape& shape, double value) const;
  // 0, 1, 2 and so on.
  Term Counting(DataType type, const Shape& shape) const;
  // Of this one's type, unless that cannot hold it.
  Term Number(double value) const;

  Term As(DataType to) const;
  Term Real() const { return As(DataType::kFloat32); }
  // ATen's function of one tensor, such as "tanh". It computes in float.
  Term Apply(std::string_view function) const;
  // ATen's reduction, such as "amax.default". The axes stay, with size 1.
  Term Reduced(std::string_view reduction, Dims axes) const;
  Term Sum(Dims axes) const { return Reduced("sum.dim_IntList", std::move(axes)); }
  Term Clamped(double least, double most) const;
  // The first of equal ones. The axis stays.
  Term IndexOfExtreme(int64_t axis, bool greatest) const;

  Term Viewed(const Shape& shape) const;
  // In three axes: all before `axis`, that one, and all after it.
  Term Around(int64_t axis) const;
  Term Expanded(const Shape& shape) const;
  Term Moved(int64_t from, int64_t to) const;
  Term Sliced(int64_t axis, int64_t start, int64_t count, int64_t step = 1) const;
  Term Taken(int64_t axis, Dims indices) const;
  // By indices that are known only when the model runs, and are not negative. They count as a list.
  Term Picked(int64_t axis, const Term& indices) const;
  // As torch.gather.
  Term Gathered(int64_t axis, const Term& indices) const;

 private:
  GraphWriter* writer_ = nullptr;
  Ref ref_;
};

// Either side of an operator may be a number.
class Operand {
 public:
  // NOLINTBEGIN(google-explicit-constructor): formulas mix the two.
  Operand(const Term& term) : term_(term) {}
  Operand(double number) : number_(number) {}
  // NOLINTEND(google-explicit-constructor)

  Term Beside(const Operand& other) const { return term_ ? term_ : other.term_.Number(number_); }

 private:
  Term term_;
  double number_ = 0;
};

// `name` is ATen's, with its overload.
Term Combine(std::string_view name, const Operand& a, const Operand& b);
// "eq", "ne", "lt", "le", "gt" or "ge".
Term Compare(std::string_view name, const Operand& a, const Operand& b);

inline Term operator+(const Operand& a, const Operand& b) { return Combine("add.Tensor", a, b); }
inline Term operator-(const Operand& a, const Operand& b) { return Combine("sub.Tensor", a, b); }
inline Term operator*(const Operand& a, const Operand& b) { return Combine("mul.Tensor", a, b); }
Term operator/(const Operand& a, const Operand& b);
inline Term Max(const Operand& a, const Operand& b) { return Combine("maximum.default", a, b); }
inline Term Min(const Operand& a, const Operand& b) { return Combine("minimum.default", a, b); }

// It adds nothing for 1.
inline Term Scaled(const Term& x, double factor) { return factor == 1 ? x : x * factor; }
Term Where(const Term& condition, const Operand& if_set, const Operand& if_clear);
// Absent parts are left out.
Term Joined(std::span<const Term> parts, int64_t axis);
Term Multiplied(const Term& a, const Term& b);

inline Shape With(Shape shape, int axis, int64_t size) {
  shape[axis] = size;
  return shape;
}

}  // namespace nforge::core::spelling

#endif  // NFORGE_CORE_FRONTEND_SPELLING_TERM_H_
