#ifndef NFORGE_CLIENT_CLI_CONSOLE_H_
#define NFORGE_CLIENT_CLI_CONSOLE_H_

#include <chrono>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "client/cli/exit_code.h"
#include "core/base/shared_bytes.h"
#include "host/lock/mutex.h"
#include "neutron/v1/cli.pb.h"

namespace nforge {

// Why a command ends without a result.
struct Failure {
  ExitCode code = ExitCode::kSuccess;
  absl::Status status;

  explicit operator bool() const { return code != ExitCode::kSuccess; }
};

Failure OutOfMemory();

// For what a compiler returned.
Failure CompilerFailure(absl::Status status, bool remote);

// What --json prints of it.
neutron::v1::CommandOutput OutputOf(const Failure& failure);

// Reads a file that the user has named; "-" is standard input.
Failure ReadInput(const std::string& path, SharedBytes& bytes);

// Standard output and error, for any number of threads.
class Console {
 public:
  bool json = false;
  bool quiet = false;

  void Print(std::string_view text);
  void Warn(std::string_view text);
  // On standard error. `subject` is the file that it is about, if any.
  void Error(const Failure& failure, std::string_view subject = "");
  // The same, and with --json also on standard output.
  ExitCode Fail(const Failure& failure, std::string_view subject = "");

  // A line that the next output replaces. It shows only on a terminal, and only if the command is
  // slow.
  void Progress(std::string_view text);

 private:
  void Write(std::FILE* stream, std::string_view text);

  Mutex mutex_;
  const std::chrono::steady_clock::time_point started_ = std::chrono::steady_clock::now();
  std::string progress_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace nforge

#endif  // NFORGE_CLIENT_CLI_CONSOLE_H_
