#include "host/cache/cache.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "core/base/sha256.h"
#include "core/base/status_macros.h"

namespace nforge::host {

std::string CacheName::Key() const {
  return HexSha256(absl::StrCat(kind, ":", tenant.size(), ":", tenant, name));
}

Cache::Cache(const CacheSettings& settings, Observer& observer, FileSystem& files)
    : observer_(observer),
      shared_(settings.shared),
      memory_(settings.memory_bytes, std::bind_front(&Pins::InUse, &pins_), observer) {
  if (settings.folder.empty()) return;
  disk_ = std::make_unique<DiskCache>(settings.folder, settings.disk_bytes, settings.tenant_bytes,
                                      std::bind_front(&Pins::InUse, &pins_), files, observer);
}

absl::StatusOr<std::unique_ptr<Cache>> Cache::Open(const CacheSettings& settings,
                                                   Observer& observer, FileSystem& files) {
  std::unique_ptr<Cache> cache(new Cache(settings, observer, files));
  if (cache->disk_) NFORGE_RETURN_IF_ERROR(cache->disk_->Open());
  return cache;
}

std::optional<Record> Cache::Get(const CacheName& name, Reach reach) {
  if (std::optional<Record> record = GetLocal(name, reach); record || reach == Reach::kMemory)
    return record;
  const Wanted wanted = {name};
  return std::move(GetShared(std::span(&wanted, 1)).front());
}

std::optional<Record> Cache::GetLocal(const CacheName& name, Reach reach) {
  const std::string key = name.Key();
  std::optional<Record> record = memory_.Load(key);
  if (std::optional<Record> shared = pins_.Share(key)) {
    record = std::move(shared);
  } else if (record) {
    record = pins_.Grant(key, *std::move(record));
  }
  std::string_view found_in = "memory";
  if (!record && disk_ && reach != Reach::kMemory) {
    absl::StatusOr<Record> loaded =
        disk_->Load({name.tenant, key}, /*shareable=*/name.kind == "blob");
    if (loaded.ok()) {
      found_in = "disk";
      memory_.Store(key, *loaded);
      record = pins_.Grant(key, *std::move(loaded));
    } else if (!absl::IsNotFound(loaded.status())) {
      observer_.OnCacheError(loaded.status());
    }
  }
  if (!record) return std::nullopt;
  // Also for a hit in memory, or the most used entries would be the first to leave the disk.
  if (disk_) disk_->MarkUsed({name.tenant, key});
  observer_.OnCacheLookup(name.kind, found_in);
  return record;
}

std::vector<std::optional<Record>> Cache::GetShared(std::span<const Wanted> wanted) {
  std::vector<std::optional<Record>> records(wanted.size());
  std::vector<SharedTier::Wanted> keys;
  if (shared_ != nullptr && !wanted.empty()) {
    for (const auto& [name, max_bytes] : wanted) keys.push_back({name.Key(), max_bytes});
    records = shared_->Load(keys);
  }
  for (size_t i = 0; i < wanted.size(); ++i) {
    std::optional<Record>& record = records[i];
    if (record) record = PutLocal(wanted[i].name.tenant, keys[i].key, *std::move(record), nullptr);
    observer_.OnCacheLookup(wanted[i].name.kind, record ? "shared" : "none");
  }
  return records;
}

Record Cache::Put(const CacheName& name, Record record, bool* kept) {
  const std::string key = name.Key();
  Record pinned = PutLocal(name.tenant, key, record, kept);
  observer_.OnUsage(name.tenant, Usage::kCachedBytes, static_cast<double>(EntryBytes(record)));
  // A request has many blobs, and the result that follows them waits for all.
  if (shared_ != nullptr) shared_->Store(key, std::move(record), /*wait=*/name.kind != "blob");
  return pinned;
}

Record Cache::PutLocal(std::string_view tenant, const std::string& key, Record record, bool* kept) {
  const bool in_memory = memory_.Store(key, record);
  Record pinned = pins_.Grant(key, std::move(record));
  const absl::StatusOr<bool> on_disk = disk_ ? disk_->Store({tenant, key}, pinned) : false;
  if (!on_disk.ok()) observer_.OnCacheError(on_disk.status());
  if (kept != nullptr) *kept = in_memory || on_disk.value_or(false);
  return pinned;
}

absl::StatusOr<bool> Cache::Remove(const CacheName& name) {
  const std::string key = name.Key();
  const absl::StatusOr<bool> was_shared = shared_ != nullptr ? shared_->Remove(key) : false;
  const bool on_disk = disk_ && disk_->Remove({name.tenant, key});
  const bool in_memory = memory_.Remove(key);
  pins_.Forget(key);
  if (!was_shared.ok())
    return absl::UnavailableError(
        absl::StrCat("the shared cache may still have it: ", was_shared.status().message()));
  return *was_shared || on_disk || in_memory;
}

}  // namespace nforge::host
