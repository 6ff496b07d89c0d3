#include "host/cache/file_system.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <limits>

#include "absl/cleanup/cleanup.h"
#include "host/files/files.h"
#include "host/files/shareable.h"

namespace nforge::host {
namespace {

constexpr int64_t kSecond = 1'000'000'000;

// The access that a folder's content gets: the owner's, and that of all who may write to the
// folder. Being able to read it is no sign of sharing, since the usual umask allows that. Nor is a
// sticky folder such as /tmp shared.
mode_t AccessIn(const std::filesystem::path& folder) {
  struct stat facts = {};
  if (stat(folder.c_str(), &facts) != 0 || (facts.st_mode & S_ISVTX) != 0) return S_IRWXU;
  return S_IRWXU | (facts.st_mode & S_ISGID) | ((facts.st_mode & S_IWGRP) != 0 ? S_IRWXG : 0) |
         ((facts.st_mode & S_IWOTH) != 0 ? S_IRWXO : 0);
}

// Whatever the umask is. It fails, harmlessly, for what another user of a shared folder has made.
void SetAccess(const std::filesystem::path& path, mode_t most) {
  chmod(path.c_str(), AccessIn(path.parent_path()) & most);
}

constexpr mode_t kOfFolder = S_ISGID | 0777, kOfFile = 0666;

}  // namespace

FileSystem& FileSystem::Real() {
  static auto* const real = new FileSystem;
  return *real;
}

int64_t FileSystem::Now() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

absl::StatusOr<SharedBytes> FileSystem::Read(const Path& path) {
  return ReadFile(path, std::numeric_limits<int64_t>::max());
}

absl::StatusOr<SharedBytes> FileSystem::ReadShareable(const Path& path) {
  return host::ReadShareable(path);
}

absl::Status FileSystem::CreateRoot(const Path& folder, const Path& root) {
  std::error_code error;
  if (std::filesystem::create_directories(folder, error)) chmod(folder.c_str(), S_IRWXU);
  if (error) return FileError("create the folder", folder, error.value());
  return FileSystem::CreateFolder(root);
}

absl::Status FileSystem::CreateFolder(const Path& path) {
  if (mkdir(path.c_str(), S_IRWXU) != 0 && errno != EEXIST)
    return FileError("create the folder", path);
  // Also for one that is there, so that a cache follows its folder into being shared or private.
  SetAccess(path, kOfFolder);
  return absl::OkStatus();
}

absl::Status FileSystem::WriteNew(const Path& path, std::span<const std::string_view> parts) {
  absl::Status status = WriteNewFile(path, parts);
  SetAccess(path, kOfFile);
  return status;
}

absl::Status FileSystem::Rename(const Path& from, const Path& to) {
  return rename(from.c_str(), to.c_str()) == 0 ? absl::OkStatus() : FileError("write", to);
}

bool FileSystem::Remove(const Path& path) { return unlink(path.c_str()) == 0; }

bool FileSystem::MarkUsed(const Path& path) {
  // The kernel's own stamps advance only every few milliseconds, but need no ownership of the file.
  const int64_t now = Now();
  const timespec times[] = {{0, UTIME_OMIT}, {now / kSecond, now % kSecond}};
  return utimensat(AT_FDCWD, path.c_str(), times, 0) == 0 ||
         (errno == EPERM && utimensat(AT_FDCWD, path.c_str(), nullptr, 0) == 0);
}

void FileSystem::List(const Path& folder, const std::function<bool(File)>& visit) {
  std::error_code error;
  for (std::filesystem::directory_iterator shard(folder, error), end;
       !error && shard != end && ListOne(shard->path(), visit);)
    shard.increment(error);
}

bool FileSystem::ListOne(const Path& folder, const std::function<bool(File)>& visit) {
  std::error_code error;
  for (std::filesystem::directory_iterator file(folder, error), end; !error && file != end;
       file.increment(error)) {
    struct stat facts = {};
    if (lstat(file->path().c_str(), &facts) == 0 && S_ISREG(facts.st_mode) &&
        !visit(
            {file->path(), facts.st_size, facts.st_mtim.tv_sec * kSecond + facts.st_mtim.tv_nsec}))
      return false;
  }
  return true;
}

absl::StatusOr<int64_t> FileSystem::AddToCounter(const Path& path, int64_t amount) {
  const int file = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (file < 0) return FileError("write", path);
  const absl::Cleanup closer = [file] { close(file); };
  SetAccess(path, kOfFile);
  flock(file, LOCK_EX);
  int64_t value = 0;
  if (pread(file, &value, sizeof value, 0) != sizeof value) value = 0;
  // A damaged number must not overflow.
  value = std::max<int64_t>(std::clamp<int64_t>(value, 0, int64_t{1} << 60) + amount, 0);
  if (amount != 0 && pwrite(file, &value, sizeof value, 0) != sizeof value)
    return FileError("write", path);
  return value;
}

}  // namespace nforge::host
