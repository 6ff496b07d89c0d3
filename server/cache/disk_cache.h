#ifndef NFORGE_SERVER_CACHE_DISK_CACHE_H_
#define NFORGE_SERVER_CACHE_DISK_CACHE_H_

#include <filesystem>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/result.h"

namespace nforge {

// Results by key, one file each: FOLDER/v1/KE/KEY. An entry appears by rename and carries a
// checksum, so any number of threads and processes may share a folder, and a crash costs at most an
// entry.
class DiskCache {
 public:
  // Creates the folder, and checks that it can be written.
  static absl::StatusOr<DiskCache> Open(const std::filesystem::path& folder);

  // NOT_FOUND for a miss, and DATA_LOSS for a damaged entry, which the next Store replaces.
  absl::StatusOr<CompileResult> Load(std::string_view key) const;
  absl::Status Store(std::string_view key, const CompileResult& result) const;

 private:
  explicit DiskCache(std::filesystem::path root) : root_(std::move(root)) {}

  std::filesystem::path PathOf(std::string_view key) const {
    return root_ / key.substr(0, 2) / key;
  }
  std::filesystem::path TemporaryFolder() const { return root_ / "tmp"; }
  void RemoveAbandonedFiles() const;

  std::filesystem::path root_;
};

}  // namespace nforge

#endif  // NFORGE_SERVER_CACHE_DISK_CACHE_H_
