#include "host/files/files.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <new>
#include <random>
#include <tuple>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"

namespace nforge::host {
namespace {

bool WriteAll(int file, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(file, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) bytes.remove_prefix(written);
  }
  return true;
}

}  // namespace

absl::Status FileError(std::string_view action, const std::filesystem::path& path, int error) {
  return absl::ErrnoToStatus(
      error, absl::StrCat("cannot ", action, " '", Printable(path.native(), 1000), "'"));
}

absl::StatusOr<SharedBytes> ReadFile(const std::filesystem::path& path, size_t max_bytes) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return FileError("read", path);
  const absl::Cleanup closer = [file] { close(file); };
  return ReadOpenFile(file, path, max_bytes);
}

absl::StatusOr<SharedBytes> ReadOpenFile(int file, const std::filesystem::path& path,
                                         size_t max_bytes) {
  struct stat facts = {};
  if (fstat(file, &facts) != 0) return FileError("read", path);

  // A byte to spare shows the end of a regular file without growing. A pipe's size is not known.
  size_t size = 0, capacity = 0;
  std::unique_ptr<char, decltype(&std::free)> buffer(nullptr, std::free);
  while (std::max<size_t>(size, facts.st_size) <= max_bytes) {
    if (size == capacity) {
      capacity = std::max<size_t>(facts.st_size + 1, 2 * size + 4096);
      // It grows in place, where a new buffer each time would leave as much again behind.
      char* const larger = static_cast<char*>(std::realloc(buffer.get(), capacity));
      if (larger == nullptr) throw std::bad_alloc();
      std::ignore = buffer.release();
      buffer.reset(larger);
    }
    const ssize_t count = read(file, buffer.get() + size, capacity - size);
    if (count == 0) {
      const std::string_view bytes(buffer.get(), size);
      return SharedBytes(std::shared_ptr<char>(std::move(buffer)), bytes);
    }
    if (count < 0 && errno != EINTR && errno != EAGAIN) return FileError("read", path);
    // The parent has made it non-blocking.
    if (pollfd input = {file, POLLIN}; count < 0) poll(&input, 1, -1);
    if (count > 0) size += count;
  }
  return absl::ResourceExhaustedError(
      absl::StrCat(Quoted(path.native()), " is over the limit of ", FormatBytes(max_bytes)));
}

void OccupyStandardStreams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", stream == STDIN_FILENO ? O_WRONLY : O_RDONLY);
  }
}

std::string RandomName() {
  thread_local std::random_device random;
  return absl::StrCat(absl::Hex(random(), absl::kZeroPad8), absl::Hex(random(), absl::kZeroPad8));
}

absl::Status WriteNewFile(const std::filesystem::path& path,
                          std::span<const std::string_view> parts) {
  const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (file < 0) return FileError("write", path);
  const bool written =
      std::ranges::all_of(parts, [file](std::string_view part) { return WriteAll(file, part); });
  const int error = errno;
  if (close(file) != 0 || !written) return FileError("write", path, written ? errno : error);
  return absl::OkStatus();
}

std::string TemporaryName() { return absl::StrCat(".nforge-", RandomName(), ".tmp"); }

bool IsTemporaryName(std::string_view name) {
  return name.starts_with(".nforge-") && name.ends_with(".tmp") &&
         name.size() == TemporaryName().size();
}

absl::StatusOr<std::string> WriteTemporary(const std::filesystem::path& path,
                                           std::string_view bytes) {
  // Not mkstemp, whose files ignore the umask and are private.
  std::string name = TemporaryName();
  const absl::Status status = WriteNewFile(path.parent_path() / name, std::span(&bytes, 1));
  if (status.ok()) return name;
  unlink((path.parent_path() / name).c_str());
  return absl::Status(status.code(),
                      absl::StrReplaceAll(status.message(), {{name, path.filename().native()}}));
}

absl::Status ReplaceFile(const std::filesystem::path& path, std::string_view bytes) {
  NFORGE_ASSIGN_OR_RETURN(const std::string name, WriteTemporary(path, bytes));
  const std::filesystem::path temporary = path.parent_path() / name;
  if (rename(temporary.c_str(), path.c_str()) == 0) return absl::OkStatus();
  absl::Status status = FileError("write", path);
  unlink(temporary.c_str());
  return status;
}

FileLock::FileLock(const std::filesystem::path& path, bool wait) {
  file_ = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file_ < 0 || flock(file_, LOCK_EX | (wait ? 0 : LOCK_NB)) != 0) error_ = errno;
}

FileLock::~FileLock() {
  if (file_ >= 0) close(file_);
}

absl::Status CreateFolders(const std::filesystem::path& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  return error ? FileError("create the folder", path, error.value()) : absl::OkStatus();
}

}  // namespace nforge::host
