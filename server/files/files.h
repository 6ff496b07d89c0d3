#ifndef NFORGE_SERVER_FILES_FILES_H_
#define NFORGE_SERVER_FILES_FILES_H_

#include <filesystem>
#include <span>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/base/shared_bytes.h"

namespace nforge {

// Reads a file or a pipe. NOT_FOUND if there is none, RESOURCE_EXHAUSTED if it is over `max_bytes`.
absl::StatusOr<SharedBytes> ReadFile(const std::filesystem::path& path, size_t max_bytes);

// The same, but only the pages that are looked at are read. The file must not shrink meanwhile.
absl::StatusOr<SharedBytes> MapFile(const std::filesystem::path& path, size_t max_bytes);

// A file that is written under a temporary name, and takes its own only when it is complete. It is
// removed if it is never committed.
class PendingFile {
 public:
  // `temporary_folder` is on the same file system as `path`.
  static absl::StatusOr<PendingFile> Write(std::filesystem::path path,
                                           std::span<const std::string_view> parts,
                                           const std::filesystem::path& temporary_folder);

  PendingFile(PendingFile&& other) noexcept
      : path_(std::move(other.path_)), temporary_(std::exchange(other.temporary_, {})) {}
  PendingFile& operator=(PendingFile&&) = delete;
  ~PendingFile();

  absl::Status Commit();

 private:
  PendingFile() = default;

  std::filesystem::path path_;
  std::filesystem::path temporary_;
};

absl::Status CreateFolders(const std::filesystem::path& path);

}  // namespace nforge

#endif  // NFORGE_SERVER_FILES_FILES_H_
