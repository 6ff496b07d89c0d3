#include "client/library/earlier_result.h"

#include <simdjson.h>

#include "host/files/files.h"

namespace nforge {
namespace {

// The fields of Partition, Program, WholeModel and ConvertedModel that name a file.
constexpr std::string_view kFileFields[] = {
    "litert",   "payload",     "kernel_selection", "converter_log", "pte",
    "c_header", "kernel_list", "cmake_settings",   "tflite",        "op_resolver"};

void AddFiles(simdjson::simdjson_result<simdjson::dom::element> entry,
              std::vector<std::string>& names) {
  for (const std::string_view field : kFileFields) {
    if (std::string_view name; entry[field].get(name) == simdjson::SUCCESS)
      names.emplace_back(name);
  }
}

}  // namespace

std::optional<std::vector<std::string>> FilesNamedBy(const std::filesystem::path& manifest) {
  const absl::StatusOr<SharedBytes> text = host::ReadFile(manifest, size_t{1} << 31);
  if (!text.ok()) return std::nullopt;
  // Protobuf's parser would take longer than the compile.
  simdjson::dom::parser parser;
  const auto root = parser.parse(text->data(), text->size());
  if (!root["compiler_version"].is_string() || !root["cache_key"].is_object()) return std::nullopt;
  std::vector<std::string> names;
  AddFiles(root["program"], names);
  AddFiles(root["whole_model"], names);
  AddFiles(root["converted_model"], names);
  if (simdjson::dom::array partitions; root["partitions"].get(partitions) == simdjson::SUCCESS) {
    for (simdjson::dom::element partition : partitions)
      AddFiles(simdjson::dom::element(partition), names);
  }
  return names;
}

}  // namespace nforge
