#include "core/ops/inference.h"

#include <algorithm>

namespace nforge::core {

int Inference::Axis(int64_t axis, int rank) {
  const int64_t count = std::max(rank, 1);
  if (axis >= -count && axis < count) return WrapAxis(axis, rank);
  Fail("axis ", axis, " is out of range for rank ", rank);
  return 0;
}

Dims Inference::Axes(std::string_view name, int rank) {
  Dims axes;
  for (const int64_t given : Ints(name)) {
    const int axis = Axis(given, rank);
    if (std::ranges::count(axes, axis) > 0) {
      Fail("'", name, "' has axis ", axis, " twice");
      break;
    }
    axes.push_back(axis);
  }
  return axes;
}

Dims Inference::Sizes(std::string_view name, int count, int64_t min, int64_t if_empty) {
  Dims sizes = Ints(name, count, if_empty);
  if (Rank(sizes) != count) {
    Fail("'", name, "' has ", sizes.size(), " values, and needs ", count);
  } else if (std::ranges::any_of(sizes,
                                 [min](int64_t n) { return n < min || n > kMaxSizeArgument; })) {
    Fail("'", name, "' is ", ToString(sizes), "; each value must be from ", min, " to ",
         kMaxSizeArgument);
  } else {
    return sizes;
  }
  return Dims(count, 1);
}

void Inference::RequireSameType(std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    if (Has(name) && TypeOf(name) != TypeOf(first())) {
      Fail("'", name, "' is ", Name(TypeOf(name)), ", but '", first(), "' is ",
           Name(TypeOf(first())));
    }
  }
}

void InferSameShape(Inference& call) { call.Result(call.in()); }
void InferSameTensor(Inference& call) { call.Result(call.in(), call.TypeOf(call.first())); }

}  // namespace nforge::core
