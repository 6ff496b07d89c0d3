#ifndef NFORGE_CORE_QUANTIZER_MODEL_ROUNDINGS_H_
#define NFORGE_CORE_QUANTIZER_MODEL_ROUNDINGS_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "core/quantizer/model/chains.h"

namespace nforge::core::quantizer {

// How a tensor gets its 8-bit parameters.
enum class Rounding : uint8_t {
  // It is a constant, or holds no real values.
  kNone,
  // It lies within what the compiler makes one operator of, such as a convolution and its ReLU.
  kInside,
  // From its own values.
  kOwn,
  // Its operator only selects values, so it has those of its operands.
  kShared,
  // It is its operand times a number, which loses nothing if the scale changes alike.
  kScaled,
  // The NPU's kernel dictates them.
  kForced,
};

std::vector<Rounding> FindRoundings(const FloatModel& model, std::span<const Chain> chains);

// The number that an operator multiplies its one activation by, and that activation.
std::optional<std::pair<TensorId, double>> AsScaling(const ir::Program& program, const Op& op);

// Those whose values must be measured.
std::vector<TensorId> MeasuredTensors(const std::vector<Rounding>& roundings);

}  // namespace nforge::core::quantizer

#endif  // NFORGE_CORE_QUANTIZER_MODEL_ROUNDINGS_H_
