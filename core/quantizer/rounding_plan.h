#ifndef NFORGE_CORE_QUANTIZER_ROUNDING_PLAN_H_
#define NFORGE_CORE_QUANTIZER_ROUNDING_PLAN_H_

#include "absl/status/statusor.h"
#include "core/quantizer/model/float_model.h"
#include "neutron/v1/quantized.pb.h"

namespace nforge::core::quantizer {

// Which of a graph's tensors are rounded, and which share a scale. Without samples nothing is
// rewritten, and norms and attention stay whole for the compiler to build. `model` has its graph
// and no program yet.
absl::StatusOr<neutron::v1::RoundingPlan> PlanRounding(FloatModel model);

}  // namespace nforge::core::quantizer

#endif  // NFORGE_CORE_QUANTIZER_ROUNDING_PLAN_H_
