#ifndef NFORGE_CORE_QUANTIZER_SENSITIVITY_H_
#define NFORGE_CORE_QUANTIZER_SENSITIVITY_H_

#include <vector>

#include "absl/status/statusor.h"
#include "core/quantizer/ranges.h"

namespace nforge::core::quantizer {

// For each tensor, the noise that rounding it alone adds to the worst output, as a part of that
// output's power. It takes a few runs of the model for each.
absl::StatusOr<std::vector<double>> MeasureHarms(const Calibrated& calibrated, const Quants& quants,
                                                 const Samples& samples,
                                                 const evaluate::Crew& crew);

}  // namespace nforge::core::quantizer

#endif  // NFORGE_CORE_QUANTIZER_SENSITIVITY_H_
