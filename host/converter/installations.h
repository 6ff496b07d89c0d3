#ifndef NFORGE_HOST_CONVERTER_INSTALLATIONS_H_
#define NFORGE_HOST_CONVERTER_INSTALLATIONS_H_

#include <filesystem>
#include <span>
#include <vector>

#include "host/converter/converter.h"

namespace nforge::host {

// Finds the converters at each path, and asks them for their versions and features. A path is the
// converter's program, a Python, or a folder that has either, itself or in bin/. Where one place
// has both, the Python comes first.
absl::StatusOr<std::vector<Converter>> ProbeConverters(std::span<const std::string> paths,
                                                       const ProcessLimits& limits);

// Asks a converter for its version again.
absl::Status CheckUnchanged(const Converter& converter, const ProcessLimits& limits);

// The converter for normalized options; null if none is to run. FAILED_PRECONDITION if none has the
// version or the features that they ask for, and INVALID_ARGUMENT if it does not know the target.
absl::StatusOr<const Converter*> ChooseConverter(std::span<const Converter> converters,
                                                 const neutron::v1::CompileOptions& options);

}  // namespace nforge::host

#endif  // NFORGE_HOST_CONVERTER_INSTALLATIONS_H_
