#include "client/cli/compile_command.h"

#include <cstdio>
#include <memory>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "client/cli/summary.h"
#include "client/library/local_compiler.h"
#include "client/library/output.h"
#include "core/base/text.h"
#include "core/import/limits.h"
#include "server/files/files.h"

namespace nforge {
namespace {

void Print(std::FILE* stream, std::string_view text) {
  std::fwrite(text.data(), 1, text.size(), stream);
}

// Of text that is already printable, but for line breaks.
std::string JsonString(std::string_view text) {
  std::string json = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\' || c == '\n') json += '\\';
    json += c == '\n' ? 'n' : c;
  }
  return json + '"';
}

ExitCode Fail(const CompileCommand& command, ExitCode code, const absl::Status& status) {
  // The message may come from a server.
  std::vector<std::string> lines;
  for (const std::string_view line : absl::StrSplit(status.message(), '\n'))
    lines.push_back(Printable(line, 2000));
  const std::string message = absl::StrJoin(lines, "\n");
  const std::string subject =
      code == ExitCode::kBadGraph ? Printable(command.file, 1000) + ": " : "";
  Print(stderr,
        absl::StrCat("nforge: ", code == ExitCode::kInternalError ? "internal error: " : "error: ",
                     subject, message, "\n"));
  if (command.json) {
    Print(stdout, absl::StrCat(R"({"error": {"code": ")", absl::StatusCodeToString(status.code()),
                               R"(", "exit_code": )", static_cast<int>(code), R"(, "message": )",
                               JsonString(message), "}}\n"));
  }
  return code;
}

ExitCode ExitCodeFor(const absl::Status& status, bool remote) {
  switch (status.code()) {
    case absl::StatusCode::kInvalidArgument:
      return ExitCode::kBadGraph;
    case absl::StatusCode::kFailedPrecondition:
      return ExitCode::kRequirementNotMet;
    case absl::StatusCode::kResourceExhausted:
      return remote ? ExitCode::kServerUnavailable : ExitCode::kBadGraph;
    case absl::StatusCode::kUnavailable:
    case absl::StatusCode::kCancelled:
    case absl::StatusCode::kDeadlineExceeded:
      return ExitCode::kServerUnavailable;
    default:
      return ExitCode::kInternalError;
  }
}

absl::StatusOr<std::unique_ptr<Compiler>> MakeCompiler(const CompileCommand& command,
                                                       const Connect& connect) {
  if (!command.server.empty()) {
    return connect({command.server, std::chrono::milliseconds(
                                        static_cast<int64_t>(command.timeout_seconds * 1000))});
  }
  return MakeLocalCompiler(
      {command.cache_dir, [](const absl::Status& error) {
         Print(stderr, absl::StrCat("nforge: warning: cache: ", error.message(), "\n"));
       }});
}

}  // namespace

ExitCode Run(const CompileCommand& command, const Connect& connect) {
  // First, because connecting may hand standard input over to another program.
  const absl::StatusOr<std::unique_ptr<Compiler>> compiler = MakeCompiler(command, connect);
  if (!compiler.ok()) return Fail(command, ExitCode::kFileError, compiler.status());
  const absl::StatusOr<SharedBytes> file =
      MapFile(command.file == "-" ? "/dev/stdin" : command.file, kMaxGraphFileBytes);
  if (!file.ok())
    return Fail(
        command,
        absl::IsResourceExhausted(file.status()) ? ExitCode::kBadGraph : ExitCode::kFileError,
        file.status());
  const absl::StatusOr<CompileResult> result = (*compiler)->Compile(file->view(), command.options);
  if (!result.ok())
    return Fail(command, ExitCodeFor(result.status(), !command.server.empty()), result.status());
  if (const absl::Status written = WriteOutput(*result, command.out); !written.ok()) {
    return Fail(command,
                absl::IsInternal(written) ? ExitCode::kInternalError : ExitCode::kFileError,
                written);
  }
  if (command.json) {
    Print(stdout, absl::StrCat(R"({"cache": {"key": )", JsonString(Printable(result->cache_key)),
                               R"(, "hit": )", result->cache_hit ? "true" : "false",
                               "},\n\"manifest\": ", ManifestJson(result->report), "}\n"));
  } else if (!command.quiet) {
    Print(stdout, Summarize(*result, std::filesystem::path(command.file).filename().native(),
                            command.out, command.verbose));
  }
  return ExitCode::kSuccess;
}

}  // namespace nforge
