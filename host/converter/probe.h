#ifndef NFORGE_HOST_CONVERTER_PROBE_H_
#define NFORGE_HOST_CONVERTER_PROBE_H_

#include "host/converter/converter.h"

namespace nforge::host {

// Each runs one route to a converter, and asks it for its version and its features.

absl::StatusOr<Converter> ProbeProgram(const std::filesystem::path& program,
                                       const ProcessLimits& limits);
// `version_of_program` is that of the program beside it, if any, which may be more complete.
absl::StatusOr<Converter> ProbePython(const std::filesystem::path& python,
                                      std::string_view version_of_program,
                                      const ProcessLimits& limits);

}  // namespace nforge::host

#endif  // NFORGE_HOST_CONVERTER_PROBE_H_
