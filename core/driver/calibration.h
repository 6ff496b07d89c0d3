#ifndef NFORGE_CORE_DRIVER_CALIBRATION_H_
#define NFORGE_CORE_DRIVER_CALIBRATION_H_

#include <memory>

#include "absl/status/statusor.h"
#include "core/driver/validation.h"
#include "neutron/v1/quantized.pb.h"

namespace nforge::core {

// Quantizes a float model. With `min_snr_db`, as few layers as reach that on `check`'s samples stay
// in float.
absl::StatusOr<std::shared_ptr<const neutron::v1::QuantizedModel>> Calibrate(
    const Model& model, const neutron::v1::CompileOptions& options, const Validation& check,
    Pipeline& pipeline);

// FAILED_PRECONDITION if an output is below `min_snr_db`, or if without one a calibrated model has
// collapsed. The advice in that error has been tried. A lesser loss is a warning in the report.
absl::Status CheckAccuracy(const Model& model, const neutron::v1::CompileOptions& options,
                           const Validation& check, Pipeline& pipeline,
                           neutron::v1::Report& report);

}  // namespace nforge::core

#endif  // NFORGE_CORE_DRIVER_CALIBRATION_H_
