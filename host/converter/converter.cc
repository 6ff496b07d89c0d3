#include "host/converter/converter.h"

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "core/backend/neutron/neutron_graph.h"
#include "core/base/status_macros.h"
#include "host/converter/driver_source.h"

namespace nforge::host {
namespace {

absl::StatusOr<std::vector<std::string>> Command(const Converter& converter,
                                                 const ConverterSettings& settings,
                                                 const Workspace& workspace) {
  std::vector<std::string> features = settings.features;
  if (converter.Has("deterministic")) features.emplace_back("deterministic");
  if (converter.is_python()) {
    NFORGE_ASSIGN_OR_RETURN(std::vector<std::string> command,
                            DriverCommand(converter.executable, workspace));
    command.insert(command.end(), {"convert", settings.target});
    if (settings.partition) command.emplace_back("partition");
    command.insert(command.end(), features.begin(), features.end());
    return command;
  }
  std::vector<std::string> command = {converter.executable, "--input",  "input.tflite", "--output",
                                      "output.tflite",      "--target", settings.target};
  if (settings.partition) command.insert(command.end(), {"--min-num-ops-per-graph", "1"});
  for (const std::string& feature : features)
    command.push_back(feature == "deterministic"
                          ? "--force-determinism"
                          : "--" + absl::StrReplaceAll(feature, {{"_", "-"}}));
  return command;
}

void CollectFiles(const Workspace& workspace, const ConverterSettings& settings,
                  const ProcessLimits& limits, core::Conversion& conversion) {
  const auto collect = [&](std::string_view name, std::string_view what) {
    absl::StatusOr<SharedBytes> file = workspace.Read(name, limits.output_bytes);
    if (file.ok() && file->size() > 0) return *std::move(file);
    conversion.outcome = core::Conversion::kBadOutput;
    conversion.failure = absl::StrCat("ended without an error, and wrote no ", what);
    return SharedBytes();
  };
  if (std::ranges::count(settings.features, "kernel_selection") > 0)
    conversion.kernel_selection = collect("_kernel_selection.c", "kernel selection");
  conversion.model = collect("output.tflite", "model");
}

}  // namespace

std::vector<std::string> WantedFeatures(const neutron::v1::ConverterOptions& options) {
  std::vector<std::string> features;
  if (options.fetch_constants_to_sram()) features.emplace_back("fetch_constants_to_sram");
  if (options.use_sequencer()) features.emplace_back("use_sequencer");
  if (options.profiling()) features.emplace_back("profiling");
  if (options.kernel_selection()) features.emplace_back("kernel_selection");
  return features;
}

absl::StatusOr<std::vector<std::string>> DriverCommand(const std::filesystem::path& python,
                                                       const Workspace& workspace) {
  NFORGE_RETURN_IF_ERROR(workspace.Write("driver.py", kDriverSource));
  // Isolated, without writing bytecode, and unbuffered so that a crash loses none of the log.
  return std::vector<std::string>{python, "-I", "-B", "-u", "driver.py"};
}

bool Converter::Has(std::string_view feature) const {
  return std::ranges::count(info.features(), feature) > 0;
}

absl::StatusOr<core::Conversion> Converter::Convert(std::string_view model,
                                                    const ConverterSettings& settings,
                                                    const ProcessLimits& limits,
                                                    const std::function<bool()>& is_wanted) const {
  NFORGE_ASSIGN_OR_RETURN(const std::unique_ptr<Workspace> workspace, Workspace::Create());
  NFORGE_RETURN_IF_ERROR(workspace->Write("input.tflite", model));
  NFORGE_ASSIGN_OR_RETURN(std::vector<std::string> command, Command(*this, settings, *workspace));
  NFORGE_ASSIGN_OR_RETURN(core::Conversion conversion,
                          RunProcess(std::move(command), *workspace, limits, is_wanted));
  if (conversion.outcome == core::Conversion::kConverted)
    CollectFiles(*workspace, settings, limits, conversion);

  if (std::ranges::count(settings.features, "profiling") == 0) {
    // The totals and the last complaints are at the end.
    const std::string_view log = conversion.log.view();
    conversion.log =
        SharedBytes(std::string(log.substr(log.size() - std::min<size_t>(log.size(), 64 << 10))));
  }
  return conversion;
}

void CheckOutput(std::string_view model, const ConverterSettings& settings,
                 const std::string& version, core::Conversion& conversion) {
  core::VerifyConversion(model, settings.partition, settings.target, conversion);
  const absl::StatusOr<core::litert::ModelView> converted =
      core::litert::ReadModel(conversion.model.view());
  if (conversion.outcome != core::Conversion::kConverted || !converted.ok()) return;
  const std::string stamped = core::ReadStamp(*converted).version;
  if (!absl::EqualsIgnoreCase(stamped, version) && !version.starts_with(stamped + "+"))
    conversion.other_version = stamped;
}

}  // namespace nforge::host
