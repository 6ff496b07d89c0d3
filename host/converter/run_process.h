#ifndef NFORGE_HOST_CONVERTER_RUN_PROCESS_H_
#define NFORGE_HOST_CONVERTER_RUN_PROCESS_H_

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "core/backend/neutron/conversion.h"
#include "host/converter/workspace.h"
#include "host/process/confinement.h"

namespace nforge::host {

struct ProcessLimits {
  // What NXP's own wrappers allow.
  double seconds = 300;
  // Of the process and all that it starts.
  uint64_t memory_bytes = uint64_t{8} << 30;
  // Of the files that it adds.
  uint64_t output_bytes = uint64_t{2} << 30;
  uint64_t log_bytes = uint64_t{16} << 20;
  // The sandbox for a run in that folder. Null for none.
  std::function<absl::StatusOr<Confinement>(const std::filesystem::path&)> confine;
};

// Runs a program in a workspace, and leaves nothing of it running. The result has the outcome and
// the log. It is CANCELLED as soon as `is_wanted` is false, and another error if it cannot start.
absl::StatusOr<core::Conversion> RunProcess(std::vector<std::string> arguments,
                                            const Workspace& workspace, const ProcessLimits& limits,
                                            const std::function<bool()>& is_wanted);

}  // namespace nforge::host

#endif  // NFORGE_HOST_CONVERTER_RUN_PROCESS_H_
