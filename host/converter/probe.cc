#include "host/converter/probe.h"

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "core/backend/neutron/converter_versions.h"
#include "core/backend/neutron/neutron_graph.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "core/driver/compiler.h"

namespace nforge::host {
namespace {

namespace fs = std::filesystem;

bool Always() { return true; }

Converter Installed(std::string_view route, const fs::path& executable) {
  Converter converter = {.executable = executable};
  converter.info.set_route(route);
  return converter;
}

// Where the converter names itself, since warnings of other libraries may come first.
std::optional<size_t> FindOwnName(std::string_view log) {
  const std::string lower = absl::AsciiStrToLower(log);
  for (const char* name : {"neutron-co", "neutron_co", "neutron co"}) {
    if (const size_t at = lower.find(name); at != std::string::npos) return at;
  }
  return std::nullopt;
}

// The driver's lines of "KEY VALUE". Of several versions, the longest is the most complete.
void ReadFacts(std::string_view answer, Converter& converter) {
  neutron::v1::ConverterInfo& info = converter.info;
  for (const std::string_view line : absl::StrSplit(answer, '\n')) {
    const auto [key, value] = std::pair<std::string_view, std::string_view>(
        absl::StrSplit(line, absl::MaxSplits(' ', 1)));
    if (key == "feature") info.add_features(Printable(value));
    if (key == "path" && value.starts_with('/')) converter.library_folders.emplace_back(value);
    if (key == "target") info.add_targets(Printable(value));
    if (key == "version" && core::FindVersion(value).size() > info.version().size())
      info.set_version(core::FindVersion(value));
  }
}

// "3.1.2" becomes "3.1.2+0X1a2b", and never another release.
void CompleteVersion(std::string_view fuller, neutron::v1::ConverterInfo& info) {
  if (info.version().empty() || fuller.starts_with(info.version() + "+")) info.set_version(fuller);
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

}  // namespace

absl::StatusOr<Converter> ProbeProgram(const fs::path& program, const ProcessLimits& limits) {
  NFORGE_ASSIGN_OR_RETURN(const std::unique_ptr<Workspace> workspace, Workspace::Create());
  NFORGE_ASSIGN_OR_RETURN(core::Conversion run,
                          RunProcess({program, "--version"}, *workspace, limits, Always));
  const std::optional<size_t> name = FindOwnName(run.log.view());
  const std::string version = core::FindVersion(run.log.view().substr(name.value_or(0)));
  if (version.empty() || (run.outcome != core::Conversion::kConverted && !name)) {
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
  neutron::v1::ConverterInfo& info = converter.info;
  ReadFacts(answer->view(), converter);
  CompleteVersion(version_of_program, info);
  if (!absl::StrContains(info.version(), '+'))
    CompleteVersion(VersionInOutput(converter, limits), info);
  if (info.version().empty())
    return absl::FailedPreconditionError("the SDK does not tell its version");
  return converter;
}

}  // namespace nforge::host
