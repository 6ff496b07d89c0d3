#include "client/cli/samples_file.h"

#include <algorithm>
#include <filesystem>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "core/archive/zip_archive.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "core/graph/limits.h"
#include "host/files/files.h"

namespace nforge {
namespace {

namespace fs = std::filesystem;

absl::StatusOr<SharedBytes> PackFolder(const fs::path& folder, host::SourceFiles& sources) {
  std::vector<std::pair<std::string, SharedBytes>> files;
  uint64_t room = core::kMaxSampleBytes;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename(),
                      type = absl::AsciiStrToLower(entry->path().extension().native());
    // macOS leaves a "._" file beside each one that it copies.
    if (name.starts_with('.') || (type != ".npy" && type != ".npz")) continue;
    sources.Add(entry->path());
    NFORGE_ASSIGN_OR_RETURN(SharedBytes bytes, host::ReadFile(entry->path(), room));
    room -= bytes.size();
    files.emplace_back("./" + name, std::move(bytes));
  }
  if (error) return host::FileError("read", folder, error.value());
  if (files.empty())
    return absl::InvalidArgumentError(
        absl::StrCat("the folder ", Quoted(folder.native()), " has no .npy or .npz file"));
  std::ranges::sort(files, {}, &std::pair<std::string, SharedBytes>::first);
  return core::WriteZip(files);
}

}  // namespace

Failure ReadSamplesFile(const std::string& path, host::SourceFiles& sources, SharedBytes& bytes) {
  std::error_code ignored;
  sources.Add(path);
  absl::StatusOr<SharedBytes> file = fs::is_directory(path, ignored)
                                         ? PackFolder(path, sources)
                                         : host::ReadFile(path, core::kMaxSampleBytes);
  if (absl::IsResourceExhausted(file.status()))
    return {ExitCode::kBadGraph,
            absl::InvalidArgumentError(
                absl::StrCat("the samples in ", Quoted(path), " are over the limit of 2 GiB"))};
  if (!file.ok())
    return {absl::IsInvalidArgument(file.status()) ? ExitCode::kBadGraph : ExitCode::kFileError,
            file.status()};
  if (file->size() == 0)
    return {ExitCode::kBadGraph, absl::InvalidArgumentError(absl::StrCat(
                                     "the samples in ", Quoted(path), ": the file is empty"))};
  bytes = *std::move(file);
  return {};
}

}  // namespace nforge
