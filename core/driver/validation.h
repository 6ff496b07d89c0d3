#ifndef NFORGE_CORE_DRIVER_VALIDATION_H_
#define NFORGE_CORE_DRIVER_VALIDATION_H_

#include <memory>

#include "absl/status/statusor.h"
#include "core/driver/result.h"
#include "core/driver/runnables.h"
#include "core/samples/samples.h"

namespace nforge::core {

// Reads the samples that the options name from the model's blobs.
absl::StatusOr<Samples> ReadSamples(const Model& model, const neutron::v1::Samples& named,
                                    const Runnable& source);

// The output with the least signal to noise. There is at least one.
const neutron::v1::Accuracy::Output& WorstOutput(const neutron::v1::Accuracy& accuracy);

// Runs a compile's result beside its source. It is made before the compile, so that bad samples are
// refused before the converter has spent minutes.
class Validation {
 public:
  // Null if the options have no samples.
  static absl::StatusOr<std::unique_ptr<Validation>> Create(
      const Model& model, const neutron::v1::CompileOptions& options, Pipeline& pipeline);

  const Runnable& source() const { return source_->runnable(); }
  const Samples& samples() const { return samples_; }

  // Fills in the report's `accuracy`. `quantized` is null unless the compile has calibrated.
  absl::Status Measure(const Runnable& deployed, const neutron::v1::QuantizedModel* quantized,
                       Pipeline& pipeline, CompileResult& result) const;

 private:
  absl::Status LoadSource(const Model& model, const neutron::v1::CompileOptions& options,
                          Pipeline& pipeline);

  // Null unless the options have one.
  std::shared_ptr<neutron::v1::Reference> reference_;
  std::unique_ptr<SourceModel> source_;
  Samples samples_;
  bool is_on_calibration_samples_ = false;
};

}  // namespace nforge::core

#endif  // NFORGE_CORE_DRIVER_VALIDATION_H_
