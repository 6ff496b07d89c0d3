#include "server/cache/cache.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "core/base/sha256.h"
#include "core/base/status_macros.h"

namespace nforge {

std::string CacheName::Key() const {
  return HexSha256(absl::StrCat(kind, ":", tenant.size(), ":", tenant, name));
}

Cache::Cache(const CacheSettings& settings, Observer& observer, FileSystem& files)
    : observer_(observer),
      memory_(settings.memory_bytes, std::bind_front(&Leases::InUse, &leases_), observer) {
  if (settings.folder.empty()) return;
  disk_ = std::make_unique<DiskCache>(settings.folder, settings.disk_bytes,
                                      std::bind_front(&Leases::InUse, &leases_), files, observer);
}

absl::StatusOr<std::unique_ptr<Cache>> Cache::Open(const CacheSettings& settings,
                                                   Observer& observer, FileSystem& files) {
  std::unique_ptr<Cache> cache(new Cache(settings, observer, files));
  if (cache->disk_) NFORGE_RETURN_IF_ERROR(cache->disk_->Open());
  return cache;
}

std::optional<Record> Cache::Get(const CacheName& name) {
  const std::string key = name.Key();
  std::optional<Record> record = memory_.Load(key);
  if (std::optional<Record> shared = leases_.Share(key)) {
    record = std::move(shared);
  } else if (record) {
    record = leases_.Grant(key, *std::move(record));
  }
  std::string_view found_in = record ? "memory" : "none";
  if (!record && disk_) {
    absl::StatusOr<Record> loaded = disk_->Load(key);
    if (loaded.ok()) {
      found_in = "disk";
      memory_.Store(key, *loaded);
      record = leases_.Grant(key, *std::move(loaded));
    } else if (!absl::IsNotFound(loaded.status())) {
      observer_.OnCacheError(loaded.status());
    }
  }
  // Also for a hit in memory, or the most used entries would be the first to leave the disk.
  if (record && disk_) disk_->MarkUsed(key);
  observer_.OnCacheLookup(name.kind, found_in);
  return record;
}

Record Cache::Put(const CacheName& name, Record record, bool* kept) {
  const std::string key = name.Key();
  const bool in_memory = memory_.Store(key, record);
  Record leased = leases_.Grant(key, std::move(record));
  const absl::StatusOr<bool> on_disk = disk_ ? disk_->Store(key, leased) : false;
  if (!on_disk.ok()) observer_.OnCacheError(on_disk.status());
  if (kept != nullptr) *kept = in_memory || on_disk.value_or(false);
  return leased;
}

bool Cache::Remove(const CacheName& name) {
  const std::string key = name.Key();
  const bool on_disk = disk_ && disk_->Remove(key);
  const bool in_memory = memory_.Remove(key);
  leases_.Forget(key);
  return on_disk || in_memory;
}

}  // namespace nforge
