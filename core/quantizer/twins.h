#ifndef NFORGE_CORE_QUANTIZER_TWINS_H_
#define NFORGE_CORE_QUANTIZER_TWINS_H_

#include <optional>

#include "core/quantizer/model/float_model.h"
#include "neutron/v1/quantized.pb.h"

namespace nforge::core::quantizer {

// A tensor's twin in the float node's own terms, without its `quantize`. `needed` has the values
// that its readers tell apart. Nothing if it has no twin.
std::optional<neutron::v1::Twin> DescribeTwin(const FloatModel& model, TensorId id,
                                              Interval needed);

}  // namespace nforge::core::quantizer

#endif  // NFORGE_CORE_QUANTIZER_TWINS_H_
