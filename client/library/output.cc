#include "client/library/output.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <ranges>
#include <thread>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "client/library/earlier_result.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "host/files/files.h"
#include "host/files/mapped.h"

namespace nforge {
namespace {

namespace fs = std::filesystem;

// The name may come from a server, and must not lead out of the folder.
bool IsPlainFileName(std::string_view name) {
  const auto is_plain = [](char c) {
    return absl::ascii_isalnum(c) || c == '_' || c == '-' || c == '.';
  };
  return !name.empty() && name[0] != '.' && name != kManifestName &&
         std::ranges::all_of(name, is_plain);
}

using Warn = std::function<void(std::string_view)>;

// Where the file system has locks, and the folder can be read.
absl::StatusOr<std::unique_ptr<host::FileLock>> LockFolder(const fs::path& folder,
                                                           const Warn& warn) {
  constexpr int kTriesPerSecond = 100, kSeconds = 15;
  for (int tries = 0; tries < kSeconds * kTriesPerSecond; ++tries) {
    if (auto lock = std::make_unique<host::FileLock>(folder, /*wait=*/false); !lock->is_busy())
      return lock;
    if (tries == kTriesPerSecond)
      warn(absl::StrCat("waiting for the lock on ", Quoted(folder.native())));
    std::this_thread::sleep_for(std::chrono::milliseconds(1000 / kTriesPerSecond));
  }
  return absl::UnavailableError(absl::StrCat("cannot write to ", Quoted(folder.native()),
                                             ": another process has held its lock for ", kSeconds,
                                             " s"));
}

// Under the lock, all of them are of writers that were interrupted.
void RemoveTemporaryFiles(const fs::path& folder, const host::SourceFiles& sources) {
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != end(entry);
       entry.increment(error)) {
    if (host::IsTemporaryName(entry->path().filename().native()) &&
        !sources.Contains(entry->path()))
      unlink(entry->path().c_str());
  }
}

// Renames that are undone, in reverse, unless all succeed.
class Renames {
 public:
  explicit Renames(fs::path folder) : folder_(std::move(folder)) {}

  // A missing file needs no moving, and a folder is left for the next rename to fail on.
  void MoveAway(std::string_view name, const std::string& to) {
    std::error_code ignored;
    const fs::file_status file = fs::symlink_status(folder_ / name, ignored);
    if (fs::exists(file) && !fs::is_directory(file)) Rename(name, to, name);
  }

  void MoveIn(std::string_view from, std::string_view name) { Rename(from, name, name); }

  absl::Status Finish() && {
    if (status_.ok()) return absl::OkStatus();
    for (const auto& [from, to] : std::views::reverse(done_)) std::rename(to.c_str(), from.c_str());
    return std::move(status_);
  }

 private:
  void Rename(std::string_view from, std::string_view to, std::string_view subject) {
    if (!status_.ok()) return;
    if (std::rename((folder_ / from).c_str(), (folder_ / to).c_str()) == 0) {
      done_.emplace_back(folder_ / from, folder_ / to);
    } else {
      status_ = host::FileError("write", folder_ / subject);
    }
  }

  const fs::path folder_;
  std::vector<std::pair<fs::path, fs::path>> done_;
  absl::Status status_;
};

bool HasOurReport(const fs::path& folder) {
  const absl::StatusOr<SharedBytes> page = host::MapFile(folder / kReportName, size_t{1} << 31);
  return page.ok() && page->view().starts_with(kReportStart);
}

// The first of manifest.json.1, manifest.json.2, ... that is free.
std::string NameForForeignManifest(const fs::path& folder) {
  std::error_code ignored;
  for (int number = 1;; ++number) {
    std::string name = absl::StrCat(kManifestName, ".", number);
    if (!fs::exists(fs::symlink_status(folder / name, ignored))) return name;
  }
}

// `files` end with the manifest. `temporary` gets the names of the files that are left over, the
// staged ones first.
absl::Status Replace(const fs::path& folder, const std::vector<Artifact>& files, const Warn& warn,
                     const host::SourceFiles& sources, std::vector<std::string>& temporary) {
  for (const Artifact& file : files)
    NFORGE_RETURN_IF_ERROR(CheckIsNoSource(folder / file.name, sources));
  const auto spare_name = [&temporary] { return temporary.emplace_back(host::TemporaryName()); };
  for (const Artifact& file : files) {
    NFORGE_ASSIGN_OR_RETURN(temporary.emplace_back(),
                            host::WriteTemporary(folder / file.name, file.data.view()));
  }
  std::error_code ignored;
  const std::optional<std::vector<std::string>> earlier = FilesNamedBy(folder / kManifestName);
  const bool is_foreign = !earlier && fs::is_regular_file(folder / kManifestName, ignored);
  const std::string kept = is_foreign ? NameForForeignManifest(folder) : spare_name();
  Renames renames(folder);
  renames.MoveAway(kManifestName, kept);
  for (const std::string& name : earlier.value_or(std::vector<std::string>())) {
    if (IsPlainFileName(name) && !sources.Contains(folder / name))
      renames.MoveAway(name, spare_name());
  }
  if (HasOurReport(folder)) renames.MoveAway(kReportName, spare_name());
  for (size_t i = 0; i < files.size(); ++i) {
    renames.MoveAway(files[i].name, spare_name());
    renames.MoveIn(temporary[i], files[i].name);
  }
  NFORGE_RETURN_IF_ERROR(std::move(renames).Finish());
  if (is_foreign)
    warn(absl::StrCat("the manifest.json that was there is not one of ours, and is now ",
                      Quoted((folder / kept).native())));
  return absl::OkStatus();
}

}  // namespace

absl::Status WriteOutput(const CompileResult& result, const fs::path& folder) {
  return WriteOutput(result, folder, [](std::string_view) {});
}

absl::Status CheckIsNoSource(const fs::path& path, const host::SourceFiles& sources) {
  if (!sources.Contains(path)) return absl::OkStatus();
  return absl::AlreadyExistsError(
      absl::StrCat("the result would replace ", Quoted(path.native()),
                   ", which this command reads. Nothing was written. Choose another --out"));
}

absl::Status WriteOutput(const CompileResult& result, const fs::path& folder, const Warn& warn,
                         const host::SourceFiles& sources) {
  NFORGE_RETURN_IF_ERROR(host::CreateFolders(folder));
  for (const Artifact& artifact : result.artifacts) {
    if (!IsPlainFileName(artifact.name))
      return absl::InternalError(
          absl::StrCat("an artifact has the unsafe name ", Quoted(artifact.name)));
  }
  std::vector<Artifact> files = result.artifacts;
  files.push_back({std::string(kManifestName), SharedBytes(ToJson(result.report))});
  NFORGE_ASSIGN_OR_RETURN(const std::unique_ptr<host::FileLock> lock, LockFolder(folder, warn));
  std::vector<std::string> temporary;
  absl::Status status = Replace(folder, files, warn, sources, temporary);
  for (const std::string& name : temporary) unlink((folder / name).c_str());
  if (lock->is_exclusive()) RemoveTemporaryFiles(folder, sources);
  return status;
}

}  // namespace nforge
