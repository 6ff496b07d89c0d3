#include "host/converter/installations.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "core/backend/neutron/converter_versions.h"
#include "core/backend/neutron/neutron_graph.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "core/driver/compiler.h"

namespace nforge::host {
namespace {

namespace fs = std::filesystem;
namespace v1 = neutron::v1;

constexpr std::string_view kProgramNames[] = {"neutron-compiler", "neutron_compiler",
                                              "neutron-converter", "neutron_converter"};
constexpr std::string_view kPythonNames[] = {"python", "python3"};

bool Always() { return true; }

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

Converter Installed(std::string_view route, const fs::path& executable) {
  Converter converter = {.executable = executable};
  converter.info.set_route(route);
  return converter;
}

absl::StatusOr<Converter> ProbeProgram(const fs::path& program, const ProcessLimits& limits) {
  NFORGE_ASSIGN_OR_RETURN(const std::unique_ptr<Workspace> workspace, Workspace::Create());
  NFORGE_ASSIGN_OR_RETURN(core::Conversion run,
                          RunProcess({program, "--version"}, *workspace, limits, Always));
  // Warnings of other libraries may come first.
  const std::string_view log = run.log.view();
  const std::string lower = absl::AsciiStrToLower(log);
  size_t start = 0;
  for (const char* name : {"neutron-co", "neutron_co", "neutron co"})
    start = start > 0 ? start : lower.find(name) + 1;
  const std::string version = core::FindVersion(log.substr(start));
  if (version.empty() || (run.outcome != core::Conversion::kConverted && start == 0)) {
    if (run.failure.empty()) run.failure = "printed no version";
    return absl::FailedPreconditionError(absl::StrCat("asked for --version, ", core::Explain(run)));
  }
  Converter converter = Installed("program", program);
  converter.info.set_version(version);
  converter.info.add_features("fetch_constants_to_sram");
  converter.info.add_features("use_sequencer");
  if (core::ReleaseOf(version) >= std::array{3, 1, 3}) converter.info.add_features("deterministic");
  return converter;
}

// The driver must match the build's hash too, which a package's version lacks and an output has.
std::string VersionInOutput(const Converter& converter, const ProcessLimits& limits) {
  const absl::StatusOr<core::Model> graph =
      core::ReadModel(SharedBytes::Borrow(core::ProbeGraph()));
  const absl::StatusOr<CompileResult> tiny =
      graph.ok() ? core::Compile(*graph, {}) : graph.status();
  if (!tiny.ok()) return "";
  const auto conversion =
      converter.Convert(tiny->artifacts[0].data.view(), {tiny->report.target()}, limits, Always);
  if (!conversion.ok()) return "";
  const auto model = core::litert::ReadModel(conversion->model.view());
  return model.ok() ? core::ReadStamp(*model).version : "";
}

absl::StatusOr<Converter> ProbePython(const fs::path& python, std::string_view version_of_program,
                                      const ProcessLimits& limits) {
  NFORGE_ASSIGN_OR_RETURN(const std::unique_ptr<Workspace> workspace, Workspace::Create());
  NFORGE_ASSIGN_OR_RETURN(std::vector<std::string> command, DriverCommand(python, *workspace));
  command.emplace_back("probe");
  NFORGE_ASSIGN_OR_RETURN(const core::Conversion run,
                          RunProcess(std::move(command), *workspace, limits, Always));
  const absl::StatusOr<SharedBytes> answer = workspace->Read("probe.txt", size_t{1} << 20);
  if (!answer.ok())
    return absl::FailedPreconditionError(
        absl::StrCat("on importing eiq_neutron_sdk, ", core::Explain(run)));

  Converter converter = Installed("python", python);
  std::string version;
  for (const std::string_view line : absl::StrSplit(answer->view(), '\n')) {
    const std::pair<std::string_view, std::string_view> fact =
        absl::StrSplit(line, absl::MaxSplits(' ', 1));
    if (fact.first == "feature") converter.info.add_features(Printable(fact.second));
    if (fact.first == "target") converter.info.add_targets(Printable(fact.second));
    if (fact.first == "version" && core::FindVersion(fact.second).size() > version.size())
      version = core::FindVersion(fact.second);
  }
  const auto complete = [&version](std::string_view fuller) {
    if (version.empty() || fuller.starts_with(version + "+")) version = fuller;
  };
  complete(version_of_program);
  if (!absl::StrContains(version, '+')) complete(VersionInOutput(converter, limits));
  if (version.empty()) return absl::FailedPreconditionError("the SDK does not tell its version");
  converter.info.set_version(version);
  return converter;
}

absl::Status ProbePath(const fs::path& path, const ProcessLimits& limits,
                       std::vector<Converter>& converters) {
  fs::path python, program;
  const bool is_file = IsExecutable(path);
  if (is_file && !path.filename().native().starts_with("python")) {
    program = path;
    // pip puts the program beside the Python that has the SDK.
    if (std::ranges::count(kProgramNames, path.filename().native()) > 0)
      python = FindIn(path.parent_path(), kPythonNames);
  } else {
    python = is_file ? path : FindIn(path, kPythonNames);
    program = FindIn(is_file ? path.parent_path() : path, kProgramNames);
  }
  if (python.empty() && program.empty())
    return absl::FailedPreconditionError(
        "it is neither an executable nor a folder with a Python or the converter's program");

  const absl::StatusOr<Converter> by_program =
      program.empty() ? absl::NotFoundError("") : ProbeProgram(program, limits);
  const std::string version = by_program.ok() ? by_program->info.version() : "";
  const absl::StatusOr<Converter> by_python =
      python.empty() ? absl::NotFoundError("") : ProbePython(python, version, limits);
  // What the operator named is never replaced by a neighbour of another version.
  const bool differ = by_python.ok() && by_python->info.version() != version;
  if (path == program && !by_program.ok()) return by_program.status();
  if (by_python.ok() && !(differ && path == program)) converters.push_back(*by_python);
  if (by_program.ok() && !(differ && path != program)) converters.push_back(*by_program);
  if (by_python.ok() || by_program.ok()) return absl::OkStatus();
  return python.empty() ? by_program.status() : by_python.status();
}

// The one full version that a pin stands for.
absl::StatusOr<std::string> ResolveVersion(std::span<const Converter> converters,
                                           const std::string& pin) {
  std::vector<std::string> all, matching;
  for (const Converter& converter : converters) {
    const std::string& version = converter.info.version();
    if (pin.empty() || absl::EqualsIgnoreCase(version, pin)) return version;
    if (std::ranges::count(all, version) > 0) continue;
    all.push_back(version);
    if (version.starts_with(pin + "+")) matching.push_back(version);
  }
  if (matching.size() == 1) return matching[0];
  return absl::FailedPreconditionError(
      absl::StrCat(matching.empty() ? "no converter has" : "several converters have",
                   " the version ", Quoted(pin), "; installed are: ", absl::StrJoin(all, ", ")));
}

}  // namespace

absl::StatusOr<std::vector<Converter>> ProbeConverters(std::span<const std::string> paths,
                                                       const ProcessLimits& limits) {
  if (!paths.empty()) Workspace::RemoveAbandoned();
  // The operator's limits are for conversions, and may be too tight to start a Python.
  const ProcessLimits probe_limits = {.seconds = std::clamp(limits.seconds, 20.0, 120.0)};
  std::vector<Converter> converters;
  for (const std::string& path : paths) {
    std::error_code ignored;
    if (const absl::Status status =
            ProbePath(fs::absolute(path, ignored), probe_limits, converters);
        !status.ok())
      return absl::AbortedError(absl::StrCat("no working converter at '", Printable(path, 1000),
                                             "': ", status.message()));
    for (Converter& converter : converters) {
      if (converter.path.empty()) converter.path = path;
    }
  }
  return converters;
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

absl::StatusOr<const Converter*> ChooseConverter(std::span<const Converter> converters,
                                                 const v1::CompileOptions& options) {
  const v1::ConverterOptions& wanted = options.converter();
  if (wanted.skip() || options.target() == "cpu") return nullptr;
  if (converters.empty()) {
    if (wanted.ByteSizeLong() == 0) return nullptr;
    return absl::FailedPreconditionError(
        "the request has options for NXP's converter, and there is none. Name one with "
        "--converter, here or on the daemon");
  }
  NFORGE_ASSIGN_OR_RETURN(const std::string version, ResolveVersion(converters, wanted.version()));
  const std::vector<std::string> features = WantedFeatures(wanted);
  const Converter* chosen = nullptr;
  for (const Converter& converter : converters) {
    if (converter.info.version() != version) continue;
    const auto& targets = converter.info.targets();
    if (!targets.empty() && std::ranges::count(targets, options.target()) == 0) {
      return absl::InvalidArgumentError(
          absl::StrCat("converter ", version, " does not know the target ",
                       Quoted(options.target()), "; it knows: ", absl::StrJoin(targets, ", ")));
    }
    if (std::ranges::all_of(features, std::bind_front(&Converter::Has, &converter)) &&
        (chosen == nullptr || (converter.is_python() && !chosen->is_python())))
      chosen = &converter;
  }
  if (chosen != nullptr) return chosen;
  return absl::FailedPreconditionError(
      absl::StrCat("converter ", version, " cannot do ", absl::StrJoin(features, " with "),
                   " as it is installed. Profiling and kernel selection need the Python "
                   "environment of a recent SDK, not the program alone"));
}

}  // namespace nforge::host
