#include "client/cli/model_file.h"

#include <filesystem>

#include "core/frontend/model.h"
#include "core/frontend/onnx/onnx.h"
#include "core/graph/limits.h"
#include "host/files/mapped.h"

namespace nforge {
namespace {

namespace fs = std::filesystem;

// Bazel and Hugging Face make links of the model and its data alike. So a link may also lead to
// where the model really is.
absl::StatusOr<SharedBytes> ReadBeside(const fs::path& model, const std::string& name) {
  std::error_code error;
  const fs::path folder = fs::absolute(model, error).parent_path(),
                 file = fs::canonical(folder / name, error);
  if (error) return absl::NotFoundError(error.message());
  for (const fs::path& allowed :
       {fs::canonical(folder, error), fs::canonical(model, error).parent_path()}) {
    if (!allowed.empty() && std::ranges::mismatch(allowed, file).in1 == allowed.end() &&
        fs::is_regular_file(file, error))
      return host::MapFile(file, core::kMaxArchiveBytes);
  }
  return absl::PermissionDeniedError("it is no file, or a link to one outside the model's folder");
}

}  // namespace

Failure ReadModelFile(const std::string& path, SharedBytes& bytes,
                      host::SourceFiles* external_files) {
  if (Failure failure = ReadInput(path, bytes); failure || !core::IsOnnx(bytes.view()))
    return failure;
  const absl::StatusOr<absl::Cord> whole = core::onnx::WithExternalData(
      bytes.view(), [&](const std::string& name) -> absl::StatusOr<SharedBytes> {
        if (path == "-") return absl::NotFoundError("standard input has no folder");
        if (external_files != nullptr) external_files->Add(fs::path(path).parent_path() / name);
        return ReadBeside(path, name);
      });
  if (!whole.ok()) return {ExitCode::kBadGraph, whole.status()};
  if (!whole->empty())
    bytes = whole->size() >= core::kLargeFileBytes ? host::MapCopy(*whole)
                                                   : SharedBytes(std::string(*whole));
  return {};
}

}  // namespace nforge
