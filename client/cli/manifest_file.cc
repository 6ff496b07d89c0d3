#include "client/cli/manifest_file.h"

#include <filesystem>

#include "core/base/text.h"
#include "google/protobuf/json/json.h"

namespace nforge {
namespace {

std::optional<neutron::v1::Report> ParseManifest(std::string_view file) {
  if (!IsUtf16(file) && file.substr(0, 256).find('{') == std::string_view::npos)
    return std::nullopt;
  std::string text = DecodeText(file);
  // What --json prints has the manifest inside it.
  constexpr std::string_view kMember = "\"manifest\":";
  if (const size_t inner = text.find(kMember); inner != std::string::npos)
    text = text.substr(inner + kMember.size(), text.rfind('}') - inner - kMember.size());
  google::protobuf::json::ParseOptions options;
  options.ignore_unknown_fields = true;
  neutron::v1::Report report;
  if (!google::protobuf::json::JsonStringToMessage(text, &report, options).ok() ||
      !report.has_cache_key())
    return std::nullopt;
  return report;
}

}  // namespace

Failure ReadManifestOrModel(std::string path, ManifestOrModel& side) {
  if (std::error_code ignored; std::filesystem::is_directory(path, ignored))
    path += "/manifest.json";
  SharedBytes file;
  if (Failure failure = ReadInput(path, file)) return failure;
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
