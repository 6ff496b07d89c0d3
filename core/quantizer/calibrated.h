#ifndef NFORGE_CORE_QUANTIZER_CALIBRATED_H_
#define NFORGE_CORE_QUANTIZER_CALIBRATED_H_

#include <vector>

#include "core/quantizer/model/roundings.h"
#include "core/quantizer/statistics/tensor_statistics.h"

namespace nforge::core::quantizer {

// A float model after its rewrites, with all that the samples say of it.
struct Calibrated {
  FloatModel model;
  std::vector<Chain> chains;
  std::vector<Rounding> roundings;
  TensorStatistics statistics;
};

// For each operator, whether it stays in float on the CPU.
using Placement = std::vector<bool>;

}  // namespace nforge::core::quantizer

#endif  // NFORGE_CORE_QUANTIZER_CALIBRATED_H_
