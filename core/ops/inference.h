#ifndef NFORGE_CORE_OPS_INFERENCE_H_
#define NFORGE_CORE_OPS_INFERENCE_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "core/ops/call.h"

namespace nforge::core {

// What an operator's `infer` function works with. The first error is the one reported.
class Inference : public Call {
 public:
  using Call::Call;

  struct Expected {
    Shape shape;
    // Unspecified if it follows from the operands by PyTorch's promotion.
    DataType type = DataType::kUnspecified;
  };

  void Result(Shape shape, DataType type = DataType::kUnspecified) {
    results_.push_back({std::move(shape), type});
  }

  template <typename... Parts>
  void Fail(const Parts&... parts) {
    if (!failed()) error_ = absl::StrCat(parts...);
  }

  // These fail on a bad value, and then return a harmless one.
  int Axis(int64_t axis, int rank);
  // Distinct axes, in the order given.
  Dims Axes(std::string_view name, int rank);
  // As Ints(), each in [min, 2^31).
  Dims Sizes(std::string_view name, int count, int64_t min, int64_t if_empty = 0);

  // Fails unless the named operands, where present, have the type of the first operand.
  void RequireSameType(std::initializer_list<std::string_view> names);
  DataType TypeOf(std::string_view name) const { return graph()[Get(name).node()].type().type; }

  bool failed() const { return !error_.empty(); }
  const std::string& error() const { return error_; }
  const absl::InlinedVector<Expected, 1>& results() const { return results_; }

 private:
  std::string error_;
  absl::InlinedVector<Expected, 1> results_;
};

// Keeps arithmetic on sizes far from overflow.
inline constexpr int64_t kMaxSizeArgument = (int64_t{1} << 31) - 1;

// The result has the shape of the first operand.
void InferSameShape(Inference& call);
// And its type too.
void InferSameTensor(Inference& call);

}  // namespace nforge::core

#endif  // NFORGE_CORE_OPS_INFERENCE_H_
