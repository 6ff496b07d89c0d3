#include "client/cli/console.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdio>
#include <fstream>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "client/library/output.h"
#include "core/base/text.h"
#include "core/graph/limits.h"
#include "host/files/files.h"
#include "host/files/mapped.h"

namespace nforge {
namespace {

constexpr std::string_view kClearLine = "\r\x1b[K";

// It may come from a server.
std::string MessageOf(const Failure& failure) {
  std::vector<std::string> lines;
  for (const std::string_view line : absl::StrSplit(failure.status.message(), '\n'))
    lines.push_back(Printable(line, 2000));
  return absl::StrJoin(lines, "\n");
}

ExitCode ExitCodeFor(absl::StatusCode code, bool remote) {
  switch (code) {
    case absl::StatusCode::kOk:
      return ExitCode::kSuccess;
    case absl::StatusCode::kInvalidArgument:
      return ExitCode::kBadGraph;
    case absl::StatusCode::kFailedPrecondition:
      return ExitCode::kRequirementNotMet;
    case absl::StatusCode::kResourceExhausted:
      return remote ? ExitCode::kServerUnavailable : ExitCode::kBadGraph;
    case absl::StatusCode::kUnavailable:
    case absl::StatusCode::kDeadlineExceeded:
      return ExitCode::kServerUnavailable;
    case absl::StatusCode::kAborted:
      return ExitCode::kConverterFailed;
    case absl::StatusCode::kUnauthenticated:
    case absl::StatusCode::kPermissionDenied:
      return ExitCode::kAccessDenied;
    case absl::StatusCode::kNotFound:
      return ExitCode::kNotFound;
    case absl::StatusCode::kCancelled:
      return ExitCode::kCancelled;
    default:
      return ExitCode::kInternalError;
  }
}

// An archive is mapped, since most of it is never read, and so is a large file. The compiler fails
// if those change meanwhile. Any other is copied, so that a program may rewrite it.
absl::StatusOr<SharedBytes> ReadRegularFile(const std::string& path) {
  std::error_code ignored;
  const auto written = std::filesystem::last_write_time(path, ignored);
  char start[2] = {};
  std::ifstream(path, std::ios::binary).read(start, sizeof start);
  if (std::string_view(start, sizeof start) == "PK")
    return host::MapFile(path, core::kMaxArchiveBytes);
  if (std::filesystem::file_size(path, ignored) >= core::kLargeFileBytes)
    return host::MapFile(path, core::kMaxGraphFileBytes);
  absl::StatusOr<SharedBytes> file = host::ReadFile(path, core::kMaxGraphFileBytes);
  if (file.ok() && std::filesystem::last_write_time(path, ignored) != written)
    return absl::AbortedError(absl::StrCat(Quoted(path), " changed while it was being read"));
  return file;
}

}  // namespace

Failure OutOfMemory() {
  return {ExitCode::kBadGraph,
          absl::InvalidArgumentError("there is not enough memory for this model")};
}

Failure CompilerFailure(absl::Status status, bool remote) {
  return {ExitCodeFor(status.code(), remote), std::move(status)};
}

neutron::v1::CommandOutput OutputOf(const Failure& failure) {
  neutron::v1::CommandOutput output;
  neutron::v1::CommandOutput::Error& error = *output.mutable_error();
  error.set_code(absl::StatusCodeToString(failure.status.code()));
  error.set_exit_code(static_cast<int>(failure.code));
  error.set_message(MessageOf(failure));
  return output;
}

Failure ReadInput(const std::string& path, SharedBytes& bytes) {
  std::error_code ignored;
  const std::string name = path == "-" ? "/dev/stdin" : path;
  // A socket cannot be opened by its name.
  absl::StatusOr<SharedBytes> file =
      std::filesystem::is_regular_file(name, ignored) ? ReadRegularFile(name)
      : path == "-" ? host::ReadOpenFile(STDIN_FILENO, name, core::kMaxGraphFileBytes)
                    : host::ReadFile(name, core::kMaxGraphFileBytes);
  if (!file.ok())
    return {absl::IsResourceExhausted(file.status()) ? ExitCode::kBadGraph : ExitCode::kFileError,
            file.status()};
  bytes = *std::move(file);
  // What came through a pipe then takes no more memory than a file.
  if (bytes.size() >= core::kLargeFileBytes && !host::FindMapped(bytes.view())) {
    bytes = host::MapCopy(absl::MakeCordFromExternal(bytes.view(), [] {}));
    host::PageOutMappedFiles();
  }
  return {};
}

void Console::Write(std::FILE* stream, std::string_view text) {
  const Lock lock(mutex_);
  if (!std::exchange(progress_, "").empty())
    std::fwrite(kClearLine.data(), 1, kClearLine.size(), stderr);
  std::fwrite(text.data(), 1, text.size(), stream);
  std::fflush(stream);
}

void Console::Print(std::string_view text) { Write(stdout, text); }

void Console::Warn(std::string_view text) {
  Write(stderr, absl::StrCat("nforge: warning: ", Printable(text, 2000), "\n"));
}

void Console::Error(const Failure& failure, std::string_view subject) {
  Write(stderr,
        absl::StrCat(
            "nforge: ", failure.code == ExitCode::kInternalError ? "internal error: " : "error: ",
            Printable(subject, 1000), subject.empty() ? "" : ": ", MessageOf(failure), "\n"));
}

ExitCode Console::Fail(const Failure& failure, std::string_view subject) {
  Error(failure, subject);
  if (json) Print(ToJson(OutputOf(failure)));
  return failure.code;
}

void Console::Progress(std::string_view text) {
  const auto elapsed = std::chrono::steady_clock::now() - started_;
  winsize window = {};
  if (quiet || elapsed < std::chrono::milliseconds(300) ||
      ioctl(STDERR_FILENO, TIOCGWINSZ, &window) != 0)
    return;
  // A line that wraps could not be cleared.
  const size_t width = window.ws_col > 20 ? window.ws_col - 15 : 65;
  const std::string line =
      absl::StrCat(kClearLine, std::chrono::duration_cast<std::chrono::seconds>(elapsed).count(),
                   " s  ", Printable(text, width));
  const Lock lock(mutex_);
  if (std::exchange(progress_, line) != line) std::fwrite(line.data(), 1, line.size(), stderr);
}

}  // namespace nforge
