#ifndef NFORGE_CORE_QUANTIZER_REWRITES_CHOOSE_FACTORS_H_
#define NFORGE_CORE_QUANTIZER_REWRITES_CHOOSE_FACTORS_H_

#include <vector>

#include "core/quantizer/statistics/moments.h"

namespace nforge::core::quantizer {

struct ChosenFactors {
  std::vector<double> values;
  // For measured tensors, as in Notes.
  std::vector<std::pair<TensorId, double>> rooms;
};

// For each group of tensors that share factors, it tries a few strengths of equalizing, and takes
// the one that adds the least noise to the layers that read them. Tight ranges clip new samples.
// That is estimated by leaving out each channel's most extreme sample, and seeing how far it would
// then have been clipped.
ChosenFactors ChooseFactors(const FloatModel& model, std::span<const Chain> chains,
                            const Factors& factors, const ChannelStatistics& statistics);

}  // namespace nforge::core::quantizer

#endif  // NFORGE_CORE_QUANTIZER_REWRITES_CHOOSE_FACTORS_H_
