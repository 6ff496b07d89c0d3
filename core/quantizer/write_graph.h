#ifndef NFORGE_CORE_QUANTIZER_WRITE_GRAPH_H_
#define NFORGE_CORE_QUANTIZER_WRITE_GRAPH_H_

#include <span>

#include "core/quantizer/round_weights.h"
#include "neutron/v1/quantized.pb.h"

namespace nforge::core::quantizer {

// The model in PyTorch's operators again, with a quantize and a dequantize wherever it is rounded.
// It throws Refusal.
neutron::v1::QuantizedModel WriteGraph(const Calibrated& calibrated, const Placement& in_float,
                                       const Quants& quants, std::span<const RoundedLayer> layers);

}  // namespace nforge::core::quantizer

#endif  // NFORGE_CORE_QUANTIZER_WRITE_GRAPH_H_
