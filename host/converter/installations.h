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

// ABORTED unless the converter also answers inside the guard's sandbox.
absl::Status CheckConfined(const Converter& converter, const ConverterGuard& guard,
                           const ProcessLimits& limits);

// Asks a converter for its version again.
absl::Status CheckUnchanged(const Converter& converter, const ProcessLimits& limits);

}  // namespace nforge::host

#endif  // NFORGE_HOST_CONVERTER_INSTALLATIONS_H_
