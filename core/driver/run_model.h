#ifndef NFORGE_CORE_DRIVER_RUN_MODEL_H_
#define NFORGE_CORE_DRIVER_RUN_MODEL_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "core/frontend/model.h"
#include "core/passes/pipeline/pipeline.h"
#include "neutron/v1/options.pb.h"

namespace nforge::core {

struct ModelOutputs {
  int64_t samples = 0;
  std::vector<std::string> names;
  // An .npz file with an array for each output.
  SharedBytes file;
};

// Runs a source model or a written model.tflite. Of `options`, only the input shapes and the states
// count.
absl::StatusOr<ModelOutputs> RunModel(const Model& model,
                                      const neutron::v1::CompileOptions& options,
                                      const SharedBytes& samples, std::string_view samples_name,
                                      PassHooks hooks);

}  // namespace nforge::core

#endif  // NFORGE_CORE_DRIVER_RUN_MODEL_H_
