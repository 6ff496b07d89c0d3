#ifndef NFORGE_HOST_CACHE_CACHE_H_
#define NFORGE_HOST_CACHE_CACHE_H_

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "host/cache/disk_cache.h"
#include "host/cache/memory_cache.h"
#include "host/cache/pins.h"
#include "host/cache/shared_tier.h"

namespace nforge::host {

struct CacheSettings {
  // Empty for no disk tier.
  std::filesystem::path folder;
  int64_t disk_bytes = int64_t{10} << 30;
  int64_t memory_bytes = int64_t{256} << 20;
  // Null for none. It must outlive the cache.
  SharedTier* shared = nullptr;
  // Of the disk tier.
  TenantLimit tenant_bytes;
};

// Where a record is filed. No name under one tenant or kind is a name under another.
struct CacheName {
  // "result", "quantized", "conversion", "blob" or "job".
  std::string_view kind;
  std::string_view tenant;
  std::string_view name;

  std::string Key() const;
};

// With kMemory, a miss is not reported, since the caller is expected to ask again.
enum class Reach : uint8_t { kMemory, kAllTiers };

// Memory, then disk, then the shared tier. A tier that fails is reported to the observer, and fails
// no caller. It is safe to share between threads.
class Cache {
 public:
  static absl::StatusOr<std::unique_ptr<Cache>> Open(const CacheSettings& settings,
                                                     Observer& observer,
                                                     FileSystem& files = FileSystem::Real());

  // A record that these two return is not evicted while any part of it is alive.
  std::optional<Record> Get(const CacheName& name, Reach reach = Reach::kAllTiers);
  // `kept` is set to whether a tier took it. If none did, Get finds it only while it is alive.
  Record Put(const CacheName& name, Record record, bool* kept = nullptr);
  // UNAVAILABLE if the shared tier may still have it.
  absl::StatusOr<bool> Remove(const CacheName& name);

  // The two halves of Get, for a caller with many names: the second takes all that the first lacks.
  struct Wanted {
    CacheName name;
    // Of its entry.
    uint64_t max_bytes = UINT64_MAX;
  };
  std::optional<Record> GetLocal(const CacheName& name, Reach reach = Reach::kAllTiers);
  std::vector<std::optional<Record>> GetShared(std::span<const Wanted> wanted);

  // Each is null without that tier.
  DiskCache* disk() { return disk_.get(); }
  SharedTier* shared() { return shared_; }
  int64_t memory_bytes() const { return memory_.bytes(); }

 private:
  Cache(const CacheSettings& settings, Observer& observer, FileSystem& files);

  Record PutLocal(std::string_view tenant, const std::string& key, Record record, bool* kept);

  Observer& observer_;
  SharedTier* const shared_;
  Pins pins_;
  MemoryCache memory_;
  std::unique_ptr<DiskCache> disk_;
};

}  // namespace nforge::host

#endif  // NFORGE_HOST_CACHE_CACHE_H_
