#ifndef NFORGE_CLIENT_CLI_EXIT_CODE_H_
#define NFORGE_CLIENT_CLI_EXIT_CODE_H_

#include <cstdint>

namespace nforge {

// Part of the public interface; docs/cli.md lists them.
enum class ExitCode : uint8_t {
  kSuccess = 0,
  kInternalError = 1,
  kUsage = 2,
  kBadGraph = 3,
  kServerUnavailable = 4,
  kRequirementNotMet = 5,
  kFileError = 6,
  kConverterFailed = 7,
  kAccessDenied = 8,
  kNotFound = 9,
  // As a shell reports SIGINT.
  kCancelled = 130,
};

}  // namespace nforge

#endif  // NFORGE_CLIENT_CLI_EXIT_CODE_H_
