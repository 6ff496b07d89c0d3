#ifndef NFORGE_CORE_QUANTIZER_MASKS_H_
#define NFORGE_CORE_QUANTIZER_MASKS_H_

#include "core/quantizer/statistics/tensor_statistics.h"

namespace nforge::core::quantizer {

// A mask hides a score from a softmax with a value that 8 bits cannot hold. So the mask is made
// just deep enough to push the score to the bottom of its range, where its weight is 0.

// Before the samples run: what an input adds to scores is clamped on the CPU, for now only to be
// finite.
void ClampMasks(FloatModel& model);

// Afterwards: gives the masks their depth, and the scores their ranges.
void FitMasks(FloatModel& model, const TensorStatistics& statistics);

}  // namespace nforge::core::quantizer

#endif  // NFORGE_CORE_QUANTIZER_MASKS_H_
