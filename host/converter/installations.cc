#include "host/converter/installations.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "host/converter/probe.h"

namespace nforge::host {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kProgramNames[] = {"neutron-compiler", "neutron_compiler",
                                              "neutron-converter", "neutron_converter"};
constexpr std::string_view kPythonNames[] = {"python", "python3"};

bool IsExecutable(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored) && access(path.c_str(), X_OK) == 0;
}

// Links are not followed: a virtual environment's Python is one.
fs::path FindIn(const fs::path& folder, std::span<const std::string_view> names) {
  for (const fs::path& place : {folder / "bin", folder}) {
    for (const std::string_view name : names) {
      if (IsExecutable(place / name)) return place / name;
    }
  }
  return {};
}

// The operator's limits are for conversions, and may be too tight to start a Python.
ProcessLimits ForProbing(const ProcessLimits& limits) {
  return {.seconds = std::clamp(limits.seconds, 20.0, 120.0)};
}

// The two ways to call one installation. Either may be empty.
struct Routes {
  fs::path python;
  fs::path program;
};

Routes FindRoutes(const fs::path& path) {
  if (!IsExecutable(path)) return {FindIn(path, kPythonNames), FindIn(path, kProgramNames)};
  if (path.filename().native().starts_with("python"))
    return {path, FindIn(path.parent_path(), kProgramNames)};
  // pip puts the program beside the Python that has the SDK.
  const bool is_from_pip = std::ranges::count(kProgramNames, path.filename().native()) > 0;
  return {is_from_pip ? FindIn(path.parent_path(), kPythonNames) : fs::path(), path};
}

absl::StatusOr<std::vector<Converter>> ProbePath(const fs::path& path,
                                                 const ProcessLimits& limits) {
  const auto [python, program] = FindRoutes(path);
  if (python.empty() && program.empty())
    return absl::FailedPreconditionError(
        "it is neither an executable nor a folder with a Python or the converter's program");
  const absl::StatusOr<Converter> by_program =
      program.empty() ? absl::NotFoundError("") : ProbeProgram(program, limits);
  const std::string version = by_program.ok() ? by_program->info.version() : "";
  const absl::StatusOr<Converter> by_python =
      python.empty() ? absl::NotFoundError("") : ProbePython(python, version, limits);
  if (by_python.ok() && by_python->info.version() == version)
    return std::vector{*by_python, *by_program};
  // What the operator named is never replaced by a neighbour of another version.
  const bool takes_program =
      path == program || python.empty() || (by_program.ok() && !by_python.ok());
  NFORGE_ASSIGN_OR_RETURN(Converter only, takes_program ? by_program : by_python);
  return std::vector{std::move(only)};
}

}  // namespace

absl::StatusOr<std::vector<Converter>> ProbeConverters(std::span<const std::string> paths,
                                                       const ProcessLimits& limits) {
  if (!paths.empty()) Workspace::RemoveAbandoned();
  std::vector<Converter> converters;
  for (const std::string& path : paths) {
    std::error_code ignored;
    absl::StatusOr<std::vector<Converter>> found =
        ProbePath(fs::absolute(path, ignored), ForProbing(limits));
    if (!found.ok())
      return absl::AbortedError(absl::StrCat("no working converter at '", Printable(path, 1000),
                                             "': ", found.status().message()));
    for (Converter& converter : *found) {
      converter.path = path;
      converters.push_back(std::move(converter));
    }
  }
  return converters;
}

absl::Status CheckConfined(const Converter& converter, const ConverterGuard& guard,
                           const ProcessLimits& limits) {
  const ProcessLimits confined = guard.Confined(converter, ForProbing(limits));
  if (!confined.confine) return absl::OkStatus();
  const absl::Status status =
      (converter.is_python() ? ProbePython(converter.executable, converter.info.version(), confined)
                             : ProbeProgram(converter.executable, confined))
          .status();
  if (status.ok()) return absl::OkStatus();
  return absl::AbortedError(absl::StrCat(
      "the converter at '", Printable(converter.path, 1000), "' works, but not in its sandbox: ",
      status.message(), ". Name what else it needs with --sandbox-read or --sandbox-write"));
}

absl::Status CheckUnchanged(const Converter& converter, const ProcessLimits& limits) {
  NFORGE_ASSIGN_OR_RETURN(const std::vector<Converter> now,
                          ProbeConverters(std::span(&converter.path, 1), limits));
  const std::string& version = now.front().info.version();
  if (version == converter.info.version()) return absl::OkStatus();
  return absl::AbortedError(absl::StrCat("the converter was ", converter.info.version(),
                                         " at start, and has been replaced by ", version,
                                         ". Restart nforged"));
}

}  // namespace nforge::host
