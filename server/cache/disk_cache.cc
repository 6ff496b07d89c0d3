#include "server/cache/disk_cache.h"

#include <chrono>
#include <limits>

#include "absl/strings/str_cat.h"
#include "core/base/status_macros.h"
#include "server/cache/entry.h"
#include "server/files/files.h"

namespace nforge {

absl::StatusOr<DiskCache> DiskCache::Open(const std::filesystem::path& folder) {
  DiskCache cache(folder / absl::StrCat("v", kCacheEntryVersion));
  NFORGE_RETURN_IF_ERROR(CreateFolders(cache.TemporaryFolder()));
  NFORGE_RETURN_IF_ERROR(PendingFile::Write(cache.root_, {}, cache.TemporaryFolder()).status());
  cache.RemoveAbandonedFiles();
  return cache;
}

// Another process may be writing the young ones.
void DiskCache::RemoveAbandonedFiles() const {
  namespace fs = std::filesystem;
  const auto cutoff = fs::file_time_type::clock::now() - std::chrono::hours(1);
  std::error_code error, ignored;
  for (fs::directory_iterator file(TemporaryFolder(), error);
       !error && file != fs::directory_iterator(); file.increment(error)) {
    if (file->last_write_time(ignored) < cutoff) fs::remove(file->path(), ignored);
  }
}

absl::StatusOr<CompileResult> DiskCache::Load(std::string_view key) const {
  NFORGE_ASSIGN_OR_RETURN(const SharedBytes bytes,
                          ReadFile(PathOf(key), std::numeric_limits<int64_t>::max()));
  return DecodeEntry(key, bytes);
}

absl::Status DiskCache::Store(std::string_view key, const CompileResult& result) const {
  // An operator may empty the cache at any time.
  NFORGE_RETURN_IF_ERROR(CreateFolders(TemporaryFolder()));
  NFORGE_RETURN_IF_ERROR(CreateFolders(PathOf(key).parent_path()));
  const EncodedEntry entry(key, result);
  NFORGE_ASSIGN_OR_RETURN(PendingFile file,
                          PendingFile::Write(PathOf(key), entry.pieces(), TemporaryFolder()));
  return file.Commit();
}

}  // namespace nforge
