#ifndef NFORGE_CORE_DRIVER_OPTIONS_H_
#define NFORGE_CORE_DRIVER_OPTIONS_H_

#include <vector>

#include "absl/status/statusor.h"
#include "neutron/v1/options.pb.h"

namespace nforge::core {

// Checks the options, and spells equivalent ones alike: defaults are explicit, and lists are sorted
// and without repeats. `is_file` is for a .tflite or ONNX model.
absl::StatusOr<neutron::v1::CompileOptions> NormalizeOptions(neutron::v1::CompileOptions options,
                                                             bool is_file = false);

neutron::v1::CompileOptions WithoutBudgets(neutron::v1::CompileOptions options);

// The blobs that the options name.
std::vector<neutron::v1::Blob> SampleBlobs(const neutron::v1::CompileOptions& options);

// Those that say where the model starts and stops, and what its ports are like.
void CopyEdgeOptions(const neutron::v1::CompileOptions& from, neutron::v1::CompileOptions& to);

absl::Status UnknownTarget(std::string_view name);

// Whether normalized options ask for one .tflite file, and not for partitions. A .tflite that goes
// to a converter gets the other files of a whole model only if `options.tflite()` says so.
inline bool IsWholeModel(const neutron::v1::CompileOptions& options, bool is_file) {
  return options.tflite() ||
         (is_file && options.program() == neutron::v1::PROGRAM_KIND_UNSPECIFIED);
}

}  // namespace nforge::core

#endif  // NFORGE_CORE_DRIVER_OPTIONS_H_
