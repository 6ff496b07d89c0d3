#ifndef NFORGE_CORE_QUANTIZER_CORRECT_BIASES_H_
#define NFORGE_CORE_QUANTIZER_CORRECT_BIASES_H_

#include <span>
#include <vector>

#include "absl/status/status.h"
#include "core/quantizer/round_weights.h"

namespace nforge::core::quantizer {

// Rounding errors do not always average out: a channel that mostly holds one small value is off by
// the same amount each time. This runs some samples through the rounded model, layer by layer, and
// moves each bias so that the layer's mean is the float model's again.
absl::Status CorrectBiases(const Calibrated& calibrated, const Placement& in_float,
                           const Quants& quants, const Samples& samples, const evaluate::Crew& crew,
                           std::vector<RoundedLayer>& layers);

}  // namespace nforge::core::quantizer

#endif  // NFORGE_CORE_QUANTIZER_CORRECT_BIASES_H_
