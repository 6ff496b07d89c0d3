#ifndef SERVER_SANDBOX_FILTERS_H_
#define SERVER_SANDBOX_FILTERS_H_

#include <string>

#include "absl/status/statusor.h"

namespace nforge::server {

// seccomp filters, as instructions for the kernel. A call that is not allowed fails with EPERM.

bool HasSeccomp();

// We cannot know all that NXP's converter calls. So this refuses sockets, the inspection of other
// processes, and the kernel's riskier interfaces.
absl::StatusOr<std::string> ConverterFilter();

// For this process: memory, time, and the descriptors that it has. It can open nothing.
absl::StatusOr<std::string> WorkerFilter();

}  // namespace nforge::server

#endif  // SERVER_SANDBOX_FILTERS_H_
