#include "client/cli/manifest_file.h"

#include <filesystem>

#include "client/cli/model_file.h"
#include "core/base/text.h"
#include "google/protobuf/json/json.h"

namespace nforge {
namespace {

std::optional<neutron::v1::Report> ParseManifest(std::string_view file) {
  if (!IsUtf16(file) && file.substr(0, 256).find('{') == std::string_view::npos)
    return std::nullopt;
  const std::string text = DecodeText(file);
  const auto parse = [&text](google::protobuf::Message& message) {
    return google::protobuf::json::JsonStringToMessage(text, &message,
                                                       {.ignore_unknown_fields = true})
        .ok();
  };
  if (neutron::v1::Report report; parse(report) && report.has_cache_key()) return report;
  // What --json prints has the manifest inside it.
  if (neutron::v1::CommandOutput output; parse(output) && output.manifest().has_cache_key())
    return output.manifest();
  return std::nullopt;
}

}  // namespace

Failure ReadManifestOrModel(std::string path, ManifestOrModel& side) {
  if (std::error_code ignored; std::filesystem::is_directory(path, ignored))
    path += "/manifest.json";
  SharedBytes file;
  if (Failure failure = ReadModelFile(path, file)) return failure;
  side.manifest = ParseManifest(file.view());
  if (side.manifest) return {};
  absl::StatusOr<core::Model> model = core::ReadModel(file);
  if (!model.ok()) return {ExitCode::kBadGraph, model.status()};
  if (model->graph && model->graph->nodes().empty())
    return {ExitCode::kBadGraph,
            absl::InvalidArgumentError("it is neither a manifest nor a model")};
  side.model = *std::move(model);
  return {};
}

}  // namespace nforge
