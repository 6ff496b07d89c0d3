#ifndef NFORGE_CORE_QUANTIZER_DESCRIBE_LOSSES_H_
#define NFORGE_CORE_QUANTIZER_DESCRIBE_LOSSES_H_

#include <span>

#include "core/quantizer/round_weights.h"
#include "neutron/v1/quantized.pb.h"

namespace nforge::core::quantizer {

// Fills in the model's `steps` and `worst_layers`, from the statistics and without another run.
void DescribeLosses(const Calibrated& calibrated, const Placement& in_float, const Quants& quants,
                    std::span<const RoundedLayer> layers, neutron::v1::QuantizedModel& model);

}  // namespace nforge::core::quantizer

#endif  // NFORGE_CORE_QUANTIZER_DESCRIBE_LOSSES_H_
