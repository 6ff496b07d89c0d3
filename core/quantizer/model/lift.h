#ifndef NFORGE_CORE_QUANTIZER_MODEL_LIFT_H_
#define NFORGE_CORE_QUANTIZER_MODEL_LIFT_H_

#include <vector>

#include "core/quantizer/model/float_model.h"

namespace nforge::core::quantizer {

// What stands for minus infinity in a mask, so that a row that is masked throughout gives no NaN.
inline constexpr double kMaskedScore = -1e30;

enum class Attention : uint8_t {
  // As products, sums and a softmax, so that the tensors inside can be calibrated.
  kSpelled,
  // As the compiler lowers it.
  kWhole,
};

// Fills in the program of a model that has its graph, and returns the tensor of each node, or -1.
// It throws Refusal.
std::vector<TensorId> LiftGraph(FloatModel& model, Attention attention = Attention::kSpelled);

// What the operators share that are spelled here, because they have no lowering or need another.
class Lifting {
 public:
  virtual ~Lifting() = default;
  virtual ir::Builder& builder() = 0;
  // The real values of a tensor or a number, in the graph's shape.
  virtual TensorId Real(const Value& value) = 0;
  // 0 where a boolean tensor is not `hides`, and kMaskedScore where it is.
  virtual TensorId AddedMask(NodeId flags, bool hides) = 0;
};

// Nothing for a call that is no attention.
std::vector<TensorId> LiftAttention(const FloatModel& model, NodeId id, Lifting& lifting);

}  // namespace nforge::core::quantizer

#endif  // NFORGE_CORE_QUANTIZER_MODEL_LIFT_H_
