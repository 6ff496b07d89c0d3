#include "host/cache/disk_cache.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "core/base/status_macros.h"
#include "host/files/files.h"

namespace nforge::host {
namespace {

// Another process may be writing a younger temporary file.
constexpr int64_t kAbandonedAfter = std::chrono::nanoseconds(std::chrono::minutes(10)).count();

// A file takes whole blocks, which on most file systems have this size.
constexpr int64_t kBlockBytes = 4096;

int64_t InBlocks(int64_t bytes) { return (bytes + kBlockBytes - 1) / kBlockBytes * kBlockBytes; }

}  // namespace

DiskCache::DiskCache(const std::filesystem::path& folder, int64_t max_bytes,
                     std::function<bool(std::string_view)> in_use, FileSystem& files,
                     Observer& observer)
    : root_(folder / absl::StrCat("v", kCacheEntryVersion)),
      max_bytes_(max_bytes),
      in_use_(std::move(in_use)),
      files_(files),
      observer_(observer) {}

absl::Status DiskCache::CreateFolders() {
  NFORGE_RETURN_IF_ERROR(files_.CreateRoot(root_.parent_path(), root_));
  return files_.CreateFolder(TemporaryFolder());
}

absl::Status DiskCache::Open() {
  absl::Status status = CreateFolders();
  if (status.ok()) status = files_.AddToCounter(root_ / "usage", 0).status();
  if (!absl::IsResourceExhausted(status)) return status;
  observer_.OnCacheError(status);
  return absl::OkStatus();
}

absl::StatusOr<Record> DiskCache::Load(std::string_view key, bool shareable) {
  NFORGE_ASSIGN_OR_RETURN(const SharedBytes bytes,
                          shareable ? files_.ReadShareable(PathOf(key)) : files_.Read(PathOf(key)));
  absl::StatusOr<Record> record = DecodeEntry(key, bytes);
  if (!record.ok()) Remove(key);
  return record;
}

absl::StatusOr<bool> DiskCache::Store(std::string_view key, const Record& record) {
  const int64_t bytes = InBlocks(static_cast<int64_t>(EntryBytes(record)));
  if (bytes > max_bytes_) return false;
  absl::StatusOr<bool> stored = TryToStore(key, record, bytes);
  if (!absl::IsResourceExhausted(stored.status())) return stored;
  // The disk is full below the limit, so what the cache holds now is all that it can.
  const int64_t held = Count(0);
  if (held < bytes || !MakeRoom(held - std::max(held / 10, bytes), 0, [] { return false; }))
    return stored;
  observer_.OnCacheError(stored.status());
  return TryToStore(key, record, bytes);
}

absl::StatusOr<bool> DiskCache::TryToStore(std::string_view key, const Record& record,
                                           int64_t bytes) {
  // An operator may empty the cache at any time.
  NFORGE_RETURN_IF_ERROR(CreateFolders());
  // Counted first, so that a crash leaves the count too high, which only brings a sweep forward.
  NFORGE_ASSIGN_OR_RETURN(const int64_t total, files_.AddToCounter(root_ / "usage", bytes));
  // While another sweeps, room is about to be made, and the limit may be passed for that long.
  const bool fits = total <= max_bytes_ ||
                    !MakeRoom(max_bytes_ - max_bytes_ / 10, bytes, [] { return false; }) ||
                    Count(0) <= max_bytes_;
  absl::Status status = fits ? Write(key, record) : absl::OkStatus();
  if (!fits || !status.ok()) Count(-bytes);
  if (!status.ok()) return status;
  return fits;
}

absl::Status DiskCache::Write(std::string_view key, const Record& record) {
  const std::filesystem::path temporary = TemporaryFolder() / RandomName();
  absl::Status status = files_.WriteNew(temporary, EncodedEntry(key, record).pieces());
  if (status.ok()) {
    files_.MarkUsed(temporary);
    status = files_.CreateFolder(PathOf(key).parent_path());
  }
  if (status.ok()) status = files_.Rename(temporary, PathOf(key));
  if (!status.ok()) files_.Remove(temporary);
  return status;
}

bool DiskCache::Sweep(const std::function<bool()>& stopping) {
  return MakeRoom(max_bytes_, 0, stopping);
}

bool DiskCache::MakeRoom(int64_t most, int64_t pending, const std::function<bool()>& stopping) {
  const FileLock lock(root_, /*wait=*/false);
  if (!lock.held()) return false;
  const int64_t counted = Count(0), now = files_.Now();
  std::vector<FileSystem::File> entries;
  int64_t total = pending;
  files_.List(root_, [&](FileSystem::File file) {
    const bool is_temporary = file.path.parent_path() == TemporaryFolder();
    if (is_temporary && now - file.last_use > kAbandonedAfter && files_.Remove(file.path))
      return true;
    file.bytes = InBlocks(file.bytes);
    total += file.bytes;
    if (!is_temporary) entries.push_back(std::move(file));
    return !stopping();
  });
  if (stopping()) return true;
  // Room is made also when a count that was too high asked for it, or every write would sweep.
  const int64_t goal = std::min(most, max_bytes_ - max_bytes_ / 10);
  if (total > most) {
    std::ranges::sort(entries, {}, &FileSystem::File::last_use);
    for (const FileSystem::File& entry : entries) {
      if (total <= goal) break;
      if (in_use_(entry.path.filename().native()) || !files_.Remove(entry.path)) continue;
      total -= entry.bytes;
      observer_.OnEviction("disk");
    }
  }
  // Others may have added to the count meanwhile.
  Count(total - counted);
  return true;
}

}  // namespace nforge::host
