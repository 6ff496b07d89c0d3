#ifndef NFORGE_CORE_QUANTIZER_STATISTICS_TENSOR_STATISTICS_H_
#define NFORGE_CORE_QUANTIZER_STATISTICS_TENSOR_STATISTICS_H_

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "core/quantizer/model/softmaxes.h"
#include "core/quantizer/statistics/extremes.h"
#include "core/quantizer/statistics/layer_inputs.h"

namespace nforge::core::quantizer {

// Of what goes into a softmax, or is added to that.
struct RowTops {
  // The least of the rows' greatest values, and the range of the values that are not masked.
  double least_top = ir::kInfinity;
  Interval unmasked = Interval::Empty();
  bool masks = false;
};

// What the second pass over the samples finds, by tensor.
struct TensorStatistics {
  // Null unless the tensor was measured.
  std::vector<std::unique_ptr<Extremes>> extremes;
  // The mean square of a measured tensor. For one that no layer follows, only of what varies from
  // sample to sample.
  std::vector<double> power;
  std::vector<RowTops> tops;
  // By a layer's result.
  std::vector<LayerInputs> layer_inputs;
};

absl::StatusOr<TensorStatistics> MeasureTensors(const FloatModel& model,
                                                std::span<const TensorId> measured,
                                                const Samples& samples, const evaluate::Crew& crew);

}  // namespace nforge::core::quantizer

#endif  // NFORGE_CORE_QUANTIZER_STATISTICS_TENSOR_STATISTICS_H_
