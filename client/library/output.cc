#include "client/library/output.h"

#include <unistd.h>

#include <algorithm>
#include <functional>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "client/library/earlier_result.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "google/protobuf/json/json.h"
#include "host/files/files.h"

namespace nforge {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kManifestName = "manifest.json";

// The name may come from a server, and must not lead out of the folder.
bool IsPlainFileName(std::string_view name) {
  const auto is_plain = [](char c) {
    return absl::ascii_isalnum(c) || c == '_' || c == '-' || c == '.';
  };
  return !name.empty() && name[0] != '.' && name != kManifestName &&
         std::ranges::all_of(name, is_plain);
}

// Only what the folder's own manifest names is taken for ours.
std::vector<std::string> EarlierArtifacts(const fs::path& folder) {
  std::vector<std::string> names =
      FilesNamedBy(folder / kManifestName).value_or(std::vector<std::string>());
  std::erase_if(names, std::not_fn(IsPlainFileName));
  if (const absl::StatusOr<SharedBytes> page = host::MapFile(folder / kReportName, size_t{1} << 31);
      page.ok() && page->view().starts_with(kReportStart))
    names.emplace_back(kReportName);
  return names;
}

}  // namespace

std::string ToJson(const google::protobuf::Message& message, bool indented) {
  google::protobuf::json::PrintOptions options;
  options.add_whitespace = indented;
  options.always_print_fields_with_no_presence = true;
  options.preserve_proto_field_names = true;
  options.unquote_int64_if_possible = true;
  std::string json;
  // It fails only for message types that ours do not have.
  google::protobuf::json::MessageToJsonString(message, &json, options).IgnoreError();
  return json;
}

absl::Status WriteOutput(const CompileResult& result, const fs::path& folder) {
  NFORGE_RETURN_IF_ERROR(host::CreateFolders(folder));
  std::vector<host::PendingFile> files;
  const auto stage = [&](std::string_view name, std::string_view bytes) -> absl::Status {
    NFORGE_ASSIGN_OR_RETURN(host::PendingFile file, host::PendingFile::Write(folder / name, bytes));
    files.push_back(std::move(file));
    return absl::OkStatus();
  };
  absl::flat_hash_set<std::string_view> names;
  for (const Artifact& artifact : result.artifacts) {
    if (!IsPlainFileName(artifact.name))
      return absl::InternalError(
          absl::StrCat("an artifact has the unsafe name ", Quoted(artifact.name)));
    NFORGE_RETURN_IF_ERROR(stage(artifact.name, artifact.data.view()));
    names.insert(artifact.name);
  }
  NFORGE_RETURN_IF_ERROR(stage(kManifestName, ToJson(result.report)));

  // Two compiles into one folder take turns, where the file system has locks.
  const host::FileLock lock(folder, /*wait=*/true);
  const std::vector<std::string> earlier = EarlierArtifacts(folder);
  unlink((folder / kManifestName).c_str());
  for (const std::string& name : earlier) {
    if (!names.contains(name)) unlink((folder / name).c_str());
  }
  for (host::PendingFile& file : files) NFORGE_RETURN_IF_ERROR(file.Commit());
  return absl::OkStatus();
}

}  // namespace nforge
