#ifndef NFORGE_HOST_CACHE_DISK_CACHE_H_
#define NFORGE_HOST_CACHE_DISK_CACHE_H_

#include <atomic>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "host/cache/entry.h"
#include "host/cache/file_system.h"
#include "host/lock/mutex.h"
#include "host/observer/observer.h"
#include "host/pool/tenant_limit.h"

namespace nforge::host {

// Records by key, one file each: FOLDER/v1/KE/KEY. An entry appears by rename and has a checksum,
// so nothing is synced, any number of threads and processes may share a folder, and a crash costs
// at most some entries.
//
// There is no index to load. FOLDER/v1/usage counts the blocks that all processes write, in bytes.
// When that reaches the limit, or the disk is full, one of them lists the folder and removes the
// least recently used tenth.
//
// A tenant that has a limit of its own stores in FOLDER/v1/tenant-DIGEST/KEY, and makes room there
// in the same way. Each process counts that folder for itself.
class DiskCache {
 public:
  struct Name {
    std::string_view tenant;
    std::string_view key;
  };

  // Entries for which `in_use` is true are not evicted.
  DiskCache(const std::filesystem::path& folder, int64_t max_bytes, TenantLimit tenant_bytes,
            std::function<bool(std::string_view)> in_use, FileSystem& files, Observer& observer);

  // Creates the folder. A full disk is no error here, since requests are served without the cache.
  absl::Status Open();

  // NOT_FOUND for a miss, and DATA_LOSS for a damaged entry, which is removed.
  absl::StatusOr<Record> Load(const Name& name, bool shareable);
  // False if the entry cannot fit the limits.
  absl::StatusOr<bool> Store(const Name& name, const Record& record);
  bool Remove(const Name& name);
  void MarkUsed(const Name& name);

  // Counts the bytes anew, removes abandoned files, and evicts if there are too many. It takes time
  // in proportion to the entries. False if another is at it.
  bool Sweep(const std::function<bool()>& stopping = [] { return false; });

  // An estimate, which each sweep corrects.
  int64_t bytes() { return Count(0); }

 private:
  absl::Status CreateFolders();
  std::filesystem::path FolderOf(std::string_view tenant) const;
  // Where it is written, or else where it was before its tenant got or lost a limit.
  std::filesystem::path PathOf(const Name& name, bool is_former = false) const;
  std::filesystem::path TemporaryFolder() const { return root_ / "tmp"; }
  int64_t Count(int64_t bytes) { return files_.AddToCounter(root_ / "usage", bytes).value_or(0); }
  // Evicts if there are more than `most` bytes. `pending` ones are counted, and not written yet.
  bool MakeRoom(int64_t most, int64_t pending, const std::function<bool()>& stopping);
  // Counts `bytes` for the tenant, unless they cannot be made to fit. They are being written
  // until EndWrite.
  bool MakeRoomFor(std::string_view tenant, int64_t bytes);
  void EndWrite(std::string_view tenant, int64_t bytes);
  // Removes the least recently used until at most `goal` of `total` is left, and returns that.
  int64_t EvictOldest(std::vector<FileSystem::File> entries, int64_t total, int64_t goal);
  absl::StatusOr<bool> TryToStore(const Name& name, const Record& record, int64_t bytes);
  absl::Status Write(const Name& name, const Record& record);

  const std::filesystem::path root_;
  const int64_t max_bytes_;
  const TenantLimit tenant_bytes_;
  const std::function<bool(std::string_view)> in_use_;
  FileSystem& files_;
  Observer& observer_;
  Mutex mutex_;
  // For each limited tenant: no less than this process knows it to hold, and what is being written.
  absl::flat_hash_map<std::string, int64_t> counted_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<std::string, int64_t> writing_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace nforge::host

#endif  // NFORGE_HOST_CACHE_DISK_CACHE_H_
