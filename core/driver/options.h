#ifndef NFORGE_CORE_DRIVER_OPTIONS_H_
#define NFORGE_CORE_DRIVER_OPTIONS_H_

#include "absl/status/statusor.h"
#include "neutron/v1/options.pb.h"

namespace nforge::core {

// Checks the options, and spells equivalent ones alike: defaults are explicit, and lists are sorted
// and without repeats. A .tflite model has more targets than a graph, and fewer options.
absl::StatusOr<neutron::v1::CompileOptions> NormalizeOptions(neutron::v1::CompileOptions options,
                                                             bool for_litert = false);

}  // namespace nforge::core

#endif  // NFORGE_CORE_DRIVER_OPTIONS_H_
