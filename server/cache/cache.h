#ifndef NFORGE_SERVER_CACHE_CACHE_H_
#define NFORGE_SERVER_CACHE_CACHE_H_

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "server/cache/disk_cache.h"
#include "server/cache/leases.h"
#include "server/cache/memory_cache.h"

namespace nforge {

struct CacheSettings {
  // Empty for no disk tier.
  std::filesystem::path folder;
  int64_t disk_bytes = int64_t{10} << 30;
  int64_t memory_bytes = int64_t{256} << 20;
};

// Where a record is filed. No name under one tenant or kind is a name under another.
struct CacheName {
  // "result", "conversion", "blob" or "job".
  std::string_view kind;
  std::string_view tenant;
  std::string_view name;

  std::string Key() const;
};

// Memory before disk. A tier that fails is reported to the observer, and fails no caller. It is
// safe to share between threads.
class Cache {
 public:
  static absl::StatusOr<std::unique_ptr<Cache>> Open(const CacheSettings& settings,
                                                     Observer& observer,
                                                     FileSystem& files = FileSystem::Real());

  // A record that these two return is not evicted while any part of it is alive.
  std::optional<Record> Get(const CacheName& name);
  // `kept` is set to whether a tier took it. If none did, Get finds it only while it is alive.
  Record Put(const CacheName& name, Record record, bool* kept = nullptr);
  bool Remove(const CacheName& name);

  // Null without a disk tier.
  DiskCache* disk() { return disk_.get(); }
  int64_t memory_bytes() const { return memory_.bytes(); }

 private:
  Cache(const CacheSettings& settings, Observer& observer, FileSystem& files);

  Observer& observer_;
  Leases leases_;
  MemoryCache memory_;
  std::unique_ptr<DiskCache> disk_;
};

}  // namespace nforge

#endif  // NFORGE_SERVER_CACHE_CACHE_H_
