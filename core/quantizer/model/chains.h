#ifndef NFORGE_CORE_QUANTIZER_MODEL_CHAINS_H_
#define NFORGE_CORE_QUANTIZER_MODEL_CHAINS_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "core/quantizer/model/float_model.h"

namespace nforge::core::quantizer {

// Pointwise operators that together are a function of one tensor, as GELU is in many exports.
struct Chain {
  double At(const ir::Program& program, double x) const;

  TensorId source = -1;
  TensorId result = -1;
  // Positions, in order.
  std::vector<int> ops;
  // The NPU lacks one of them, so the compiler builds the whole as one function.
  bool is_one_function = false;
};

std::vector<Chain> FindChains(const FloatModel& model);

// The activations that are x times a gate between 0 and 1.
enum class Gate : uint8_t { kHardSigmoid, kSigmoid, kNormal };
std::optional<Gate> GateOf(const ir::Program& program, const Chain& chain);

// Below this, the activation is 0, or too near it for 8 bits to tell.
inline double FlatBelow(Gate gate) {
  return gate == Gate::kHardSigmoid ? -3 : (gate == Gate::kSigmoid ? -9 : -3.75);
}

// The part of `inputs` outside which the chain's result hardly changes any more.
Interval InputsThatMatter(const ir::Program& program, const Chain& chain, Interval inputs);

}  // namespace nforge::core::quantizer

#endif  // NFORGE_CORE_QUANTIZER_MODEL_CHAINS_H_
