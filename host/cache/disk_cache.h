#ifndef NFORGE_HOST_CACHE_DISK_CACHE_H_
#define NFORGE_HOST_CACHE_DISK_CACHE_H_

#include <atomic>
#include <functional>
#include <string>
#include <string_view>

#include "host/cache/entry.h"
#include "host/cache/file_system.h"
#include "host/observer/observer.h"

namespace nforge::host {

// Records by key, one file each: FOLDER/v1/KE/KEY. An entry appears by rename and has a checksum,
// so nothing is synced, any number of threads and processes may share a folder, and a crash costs
// at most some entries.
//
// There is no index to load. FOLDER/v1/usage counts the blocks that all processes write, in bytes.
// When that reaches the limit, or the disk is full, one of them lists the folder and removes the
// least recently used tenth.
class DiskCache {
 public:
  // Entries for which `in_use` is true are not evicted.
  DiskCache(const std::filesystem::path& folder, int64_t max_bytes,
            std::function<bool(std::string_view)> in_use, FileSystem& files, Observer& observer);

  // Creates the folder. A full disk is no error here, since requests are served without the cache.
  absl::Status Open();

  // NOT_FOUND for a miss, and DATA_LOSS for a damaged entry, which is removed.
  absl::StatusOr<Record> Load(std::string_view key, bool shareable);
  // False if the entry cannot fit the limit.
  absl::StatusOr<bool> Store(std::string_view key, const Record& record);
  bool Remove(std::string_view key) { return files_.Remove(PathOf(key)); }
  void MarkUsed(std::string_view key) { files_.MarkUsed(PathOf(key)); }

  // Counts the bytes anew, removes abandoned files, and evicts if there are too many. It takes time
  // in proportion to the entries. False if another is at it.
  bool Sweep(const std::function<bool()>& stopping = [] { return false; });

  // An estimate, which each sweep corrects.
  int64_t bytes() { return Count(0); }

 private:
  absl::Status CreateFolders();
  std::filesystem::path PathOf(std::string_view key) const {
    return root_ / key.substr(0, 2) / key;
  }
  std::filesystem::path TemporaryFolder() const { return root_ / "tmp"; }
  int64_t Count(int64_t bytes) { return files_.AddToCounter(root_ / "usage", bytes).value_or(0); }
  // Evicts if there are more than `most` bytes. `pending` ones are counted, and not written yet.
  bool MakeRoom(int64_t most, int64_t pending, const std::function<bool()>& stopping);
  absl::StatusOr<bool> TryToStore(std::string_view key, const Record& record, int64_t bytes);
  absl::Status Write(std::string_view key, const Record& record);

  const std::filesystem::path root_;
  const int64_t max_bytes_;
  const std::function<bool(std::string_view)> in_use_;
  FileSystem& files_;
  Observer& observer_;
};

}  // namespace nforge::host

#endif  // NFORGE_HOST_CACHE_DISK_CACHE_H_
