#ifndef NFORGE_CORE_QUANTIZER_ROUND_WEIGHTS_H_
#define NFORGE_CORE_QUANTIZER_ROUND_WEIGHTS_H_

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "core/quantizer/ranges.h"

namespace nforge::core::quantizer {

struct RoundedLayer {
  // With int8 weights. Layers that share their weights share those too.
  std::shared_ptr<const ir::Filter> filter;
  // The mean square of the error that this adds to the layer's result.
  double noise = 0;
};

// For each operator that is a layer. Each weight is rounded so that it makes up for the errors of
// those before it, as far as their inputs go together (GPTQ). The bias takes the mean error.
absl::StatusOr<std::vector<RoundedLayer>> RoundWeights(const Calibrated& calibrated,
                                                       const Quants& quants, bool per_tensor,
                                                       const evaluate::Crew& crew);

}  // namespace nforge::core::quantizer

#endif  // NFORGE_CORE_QUANTIZER_ROUND_WEIGHTS_H_
