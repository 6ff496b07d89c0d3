#ifndef NFORGE_HOST_CACHE_MEMORY_CACHE_H_
#define NFORGE_HOST_CACHE_MEMORY_CACHE_H_

#include <functional>
#include <list>
#include <optional>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "host/cache/entry.h"
#include "host/lock/mutex.h"
#include "host/observer/observer.h"

namespace nforge::host {

// The most recently used records, up to a limit.
class MemoryCache {
 public:
  // Entries for which `in_use` is true are not evicted.
  MemoryCache(int64_t max_bytes, std::function<bool(std::string_view)> in_use, Observer& observer)
      : max_bytes_(max_bytes), in_use_(std::move(in_use)), observer_(observer) {}

  std::optional<Record> Load(std::string_view key);
  // A record that would displace over a quarter of the others is not kept, and the answer is false.
  bool Store(std::string_view key, const Record& record);
  bool Remove(std::string_view key);

  int64_t bytes() const;

 private:
  struct Entry {
    std::string key;
    Record record;
    int64_t bytes = 0;
  };
  using Position = std::list<Entry>::iterator;

  Position Erase(Position position) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const int64_t max_bytes_;
  const std::function<bool(std::string_view)> in_use_;
  Observer& observer_;
  mutable Mutex mutex_;
  // The least recently used first.
  std::list<Entry> entries_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<std::string_view, Position> positions_ ABSL_GUARDED_BY(mutex_);
  int64_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace nforge::host

#endif  // NFORGE_HOST_CACHE_MEMORY_CACHE_H_
