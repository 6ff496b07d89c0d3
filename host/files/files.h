#ifndef NFORGE_HOST_FILES_FILES_H_
#define NFORGE_HOST_FILES_FILES_H_

#include <cerrno>
#include <filesystem>
#include <span>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/base/shared_bytes.h"

namespace nforge::host {

// "cannot ACTION 'PATH': ..."
absl::Status FileError(std::string_view action, const std::filesystem::path& path,
                       int error = errno);

// Reads a file or a pipe. NOT_FOUND if there is none, RESOURCE_EXHAUSTED if it is over `max_bytes`.
absl::StatusOr<SharedBytes> ReadFile(const std::filesystem::path& path, size_t max_bytes);

// The same, but only the pages that are looked at are read. The file must not shrink meanwhile.
absl::StatusOr<SharedBytes> MapFile(const std::filesystem::path& path, size_t max_bytes);

// 16 hexadecimal digits that cannot be guessed.
std::string RandomName();

// Fails if the file exists. A failed write may leave a part of it.
absl::Status WriteNewFile(const std::filesystem::path& path,
                          std::span<const std::string_view> parts);

// A file that is written under a temporary name, and takes its own only when it is complete. It is
// removed if it is never committed.
class PendingFile {
 public:
  static absl::StatusOr<PendingFile> Write(std::filesystem::path path, std::string_view bytes);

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

// Keeps other threads and processes from locking the same file or folder.
class FileLock {
 public:
  FileLock(const std::filesystem::path& path, bool wait);
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock();

  bool held() const { return held_; }

 private:
  int file_;
  bool held_;
};

absl::Status CreateFolders(const std::filesystem::path& path);

}  // namespace nforge::host

#endif  // NFORGE_HOST_FILES_FILES_H_
