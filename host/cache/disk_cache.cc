#include "host/cache/disk_cache.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "core/base/sha256.h"
#include "core/base/status_macros.h"
#include "host/files/files.h"

namespace nforge::host {
namespace {

// Another process may be writing a younger temporary file.
constexpr int64_t kAbandonedAfter = std::chrono::nanoseconds(std::chrono::minutes(10)).count();

// A file takes whole blocks, which on most file systems have this size.
constexpr int64_t kBlockBytes = 4096;

constexpr std::string_view kTenantFolderPrefix = "tenant-";

int64_t InBlocks(int64_t bytes) { return (bytes + kBlockBytes - 1) / kBlockBytes * kBlockBytes; }

}  // namespace

DiskCache::DiskCache(const std::filesystem::path& folder, int64_t max_bytes,
                     TenantLimit tenant_bytes, std::function<bool(std::string_view)> in_use,
                     FileSystem& files, Observer& observer)
    : root_(folder / absl::StrCat("v", kCacheEntryVersion)),
      max_bytes_(max_bytes),
      tenant_bytes_(std::move(tenant_bytes)),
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

std::filesystem::path DiskCache::FolderOf(std::string_view tenant) const {
  return root_ / absl::StrCat(kTenantFolderPrefix, HexSha256(tenant).substr(0, 16));
}

std::filesystem::path DiskCache::PathOf(const Name& name, bool is_former) const {
  const bool is_limited = tenant_bytes_.Of(name.tenant) > 0;
  return (is_limited != is_former ? FolderOf(name.tenant) : root_ / name.key.substr(0, 2)) /
         name.key;
}

absl::StatusOr<Record> DiskCache::Load(const Name& name, bool shareable) {
  const auto read = [&](bool is_former) {
    return shareable ? files_.ReadShareable(PathOf(name, is_former))
                     : files_.Read(PathOf(name, is_former));
  };
  absl::StatusOr<SharedBytes> bytes = read(/*is_former=*/false);
  if (absl::IsNotFound(bytes.status())) bytes = read(/*is_former=*/true);
  NFORGE_RETURN_IF_ERROR(bytes.status());
  absl::StatusOr<Record> record = DecodeEntry(name.key, *bytes);
  if (!record.ok()) Remove(name);
  return record;
}

bool DiskCache::Remove(const Name& name) {
  const bool had_former = files_.Remove(PathOf(name, /*is_former=*/true));
  return files_.Remove(PathOf(name)) || had_former;
}

void DiskCache::MarkUsed(const Name& name) {
  if (!files_.MarkUsed(PathOf(name))) files_.MarkUsed(PathOf(name, /*is_former=*/true));
}

absl::StatusOr<bool> DiskCache::Store(const Name& name, const Record& record) {
  const int64_t bytes = InBlocks(static_cast<int64_t>(EntryBytes(record)));
  // What it replaces must not be found in its place.
  files_.Remove(PathOf(name, /*is_former=*/true));
  if (bytes > max_bytes_ || !MakeRoomFor(name.tenant, bytes)) {
    Remove(name);
    return false;
  }
  const absl::Cleanup written = [&] { EndWrite(name.tenant, bytes); };
  absl::StatusOr<bool> stored = TryToStore(name, record, bytes);
  if (!absl::IsResourceExhausted(stored.status())) return stored;
  // The disk is full below the limit, so what the cache holds now is all that it can.
  const int64_t held = Count(0);
  if (held < bytes || !MakeRoom(held - std::max(held / 10, bytes), 0, [] { return false; }))
    return stored;
  observer_.OnCacheError(stored.status());
  return TryToStore(name, record, bytes);
}

absl::StatusOr<bool> DiskCache::TryToStore(const Name& name, const Record& record, int64_t bytes) {
  // An operator may empty the cache at any time.
  NFORGE_RETURN_IF_ERROR(CreateFolders());
  // Counted first, so that a crash leaves the count too high, which only brings a sweep forward.
  NFORGE_ASSIGN_OR_RETURN(const int64_t total, files_.AddToCounter(root_ / "usage", bytes));
  // While another sweeps, room is about to be made, and the limit may be passed for that long.
  const bool fits = total <= max_bytes_ ||
                    !MakeRoom(max_bytes_ - max_bytes_ / 10, bytes, [] { return false; }) ||
                    Count(0) <= max_bytes_;
  absl::Status status = fits ? Write(name, record) : absl::OkStatus();
  if (!fits || !status.ok()) Count(-bytes);
  if (!status.ok()) return status;
  return fits;
}

absl::Status DiskCache::Write(const Name& name, const Record& record) {
  const std::filesystem::path temporary = TemporaryFolder() / RandomName();
  absl::Status status = files_.WriteNew(temporary, EncodedEntry(name.key, record).pieces());
  if (status.ok()) {
    files_.MarkUsed(temporary);
    status = files_.CreateFolder(PathOf(name).parent_path());
  }
  if (status.ok()) status = files_.Rename(temporary, PathOf(name));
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
  if (total > most) total = EvictOldest(std::move(entries), total, goal);
  // Others may have added to the count meanwhile.
  Count(total - counted);
  return true;
}

bool DiskCache::MakeRoomFor(std::string_view tenant, int64_t bytes) {
  const int64_t limit = tenant_bytes_.Of(tenant);
  if (limit == 0 || bytes > limit) return limit == 0;
  const Lock lock(mutex_);
  // A daemon without credentials has as many tenants as its clients care to name.
  if (constexpr size_t kMaxCounted = 10'000; counted_.size() > kMaxCounted) counted_.clear();
  int64_t& counted = counted_.try_emplace(tenant, limit).first->second;
  if (counted + bytes > limit) {
    std::vector<FileSystem::File> entries;
    const auto writing = writing_.find(tenant);
    counted = writing == writing_.end() ? 0 : writing->second;
    files_.ListOne(FolderOf(tenant), [&](FileSystem::File file) {
      counted += file.bytes = InBlocks(file.bytes);
      entries.push_back(std::move(file));
      return true;
    });
    const int64_t listed = counted;
    if (listed + bytes > limit)
      counted = EvictOldest(std::move(entries), listed, limit - std::max(limit / 10, bytes));
    Count(counted - listed);
    if (counted + bytes > limit) return false;
  }
  counted += bytes;
  writing_[tenant] += bytes;
  return true;
}

void DiskCache::EndWrite(std::string_view tenant, int64_t bytes) {
  if (tenant_bytes_.Of(tenant) == 0) return;
  const Lock lock(mutex_);
  writing_[tenant] -= bytes;
  if (writing_[tenant] == 0) writing_.erase(tenant);
}

int64_t DiskCache::EvictOldest(std::vector<FileSystem::File> entries, int64_t total, int64_t goal) {
  std::ranges::sort(entries, {}, &FileSystem::File::last_use);
  for (const FileSystem::File& entry : entries) {
    if (total <= goal) break;
    if (in_use_(entry.path.filename().native()) || !files_.Remove(entry.path)) continue;
    total -= entry.bytes;
    // A tenant's folder goes with its last entry.
    if (std::error_code not_empty;
        entry.path.parent_path().filename().native().starts_with(kTenantFolderPrefix))
      std::filesystem::remove(entry.path.parent_path(), not_empty);
    observer_.OnEviction("disk");
  }
  return total;
}

}  // namespace nforge::host
