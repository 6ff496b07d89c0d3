#ifndef NFORGE_CORE_QUANTIZER_PLACEMENT_H_
#define NFORGE_CORE_QUANTIZER_PLACEMENT_H_

#include <span>
#include <string>
#include <vector>

#include "core/quantizer/ranges.h"

namespace nforge::core::quantizer {

// Adds to `in_float` what 8 bits would ruin, and what would then only split the NPU's part.
void CompletePlacement(const Calibrated& calibrated, Placement& in_float);

// Also leaves in float the operators after the last layers that rounding harms most, such as the
// decoding of boxes. They cost the CPU little, and make no further partition.
void KeepHarmedTail(const Calibrated& calibrated, Placement& in_float);

}  // namespace nforge::core::quantizer

#endif  // NFORGE_CORE_QUANTIZER_PLACEMENT_H_
