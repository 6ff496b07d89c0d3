#include "host/cache/memory_cache.h"

namespace nforge::host {

std::optional<Record> MemoryCache::Load(std::string_view key) {
  const Lock lock(mutex_);
  const auto found = positions_.find(key);
  if (found == positions_.end()) return std::nullopt;
  entries_.splice(entries_.end(), entries_, found->second);
  return found->second->record;
}

bool MemoryCache::Store(std::string_view key, const Record& record) {
  constexpr int64_t kBookkeepingBytes = 256;
  const int64_t bytes = static_cast<int64_t>(EntryBytes(record)) + kBookkeepingBytes;
  const Lock lock(mutex_);
  if (const auto old = positions_.find(key); old != positions_.end()) Erase(old->second);
  if (bytes > max_bytes_ / 4) return false;
  for (auto entry = entries_.begin(); bytes_ + bytes > max_bytes_;) {
    if (entry == entries_.end()) return false;
    if (in_use_(entry->key)) {
      ++entry;
    } else {
      entry = Erase(entry);
      observer_.OnEviction("memory");
    }
  }
  const auto entry = entries_.insert(entries_.end(), {std::string(key), record, bytes});
  positions_.emplace(entry->key, entry);
  bytes_ += bytes;
  return true;
}

bool MemoryCache::Remove(std::string_view key) {
  const Lock lock(mutex_);
  const auto found = positions_.find(key);
  if (found == positions_.end()) return false;
  Erase(found->second);
  return true;
}

int64_t MemoryCache::bytes() const {
  const Lock lock(mutex_);
  return bytes_;
}

MemoryCache::Position MemoryCache::Erase(Position position) {
  bytes_ -= position->bytes;
  positions_.erase(position->key);
  return entries_.erase(position);
}

}  // namespace nforge::host
