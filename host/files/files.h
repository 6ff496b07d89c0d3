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

// The same for a descriptor, which may be a socket. `path` is for errors.
absl::StatusOr<SharedBytes> ReadOpenFile(int file, const std::filesystem::path& path,
                                         size_t max_bytes);

// A closed standard stream gets a descriptor on which every use fails. Otherwise the next file that
// is opened would take its number, and receive what is printed.
void OccupyStandardStreams();

// 16 hexadecimal digits that cannot be guessed.
std::string RandomName();

// Fails if the file exists. A failed write may leave a part of it.
absl::Status WriteNewFile(const std::filesystem::path& path,
                          std::span<const std::string_view> parts);

// ".nforge-RANDOM.tmp"
std::string TemporaryName();
bool IsTemporaryName(std::string_view name);
// Writes what is to become `path` under a temporary name beside it, and returns that name.
absl::StatusOr<std::string> WriteTemporary(const std::filesystem::path& path,
                                           std::string_view bytes);
// The file is the old one or the new one, and never a part of it.
absl::Status ReplaceFile(const std::filesystem::path& path, std::string_view bytes);

// Keeps other threads and processes from locking the same file or folder.
class FileLock {
 public:
  FileLock(const std::filesystem::path& path, bool wait);
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock();

  // Also true on a file system without locks, where there is nothing to wait for.
  bool held() const { return file_ >= 0 && !is_busy(); }
  bool is_busy() const { return error_ == EWOULDBLOCK; }
  // It really keeps others out.
  bool is_exclusive() const { return error_ == 0; }

 private:
  int file_;
  int error_ = 0;
};

absl::Status CreateFolders(const std::filesystem::path& path);

}  // namespace nforge::host

#endif  // NFORGE_HOST_FILES_FILES_H_
