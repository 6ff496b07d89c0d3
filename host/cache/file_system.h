#ifndef NFORGE_HOST_CACHE_FILE_SYSTEM_H_
#define NFORGE_HOST_CACHE_FILE_SYSTEM_H_

#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/base/shared_bytes.h"

namespace nforge::host {

// All that the disk cache does to a disk. Tests override it to fill the disk or cut the power.
class FileSystem {
 public:
  using Path = std::filesystem::path;

  struct File {
    Path path;
    int64_t bytes = 0;
    // Nanoseconds since 1970.
    int64_t last_use = 0;
  };

  static FileSystem& Real();
  virtual ~FileSystem() = default;

  virtual int64_t Now();
  virtual absl::StatusOr<SharedBytes> Read(const Path& path);
  // The same, into memory that a worker can map.
  virtual absl::StatusOr<SharedBytes> ReadShareable(const Path& path);
  // Makes `root` inside the user's `folder`, and lets in only those who may write to `folder`. If
  // `folder` is new, that is its owner alone.
  virtual absl::Status CreateRoot(const Path& folder, const Path& root);
  // New folders and files are as private or as shared as the folder that holds them.
  virtual absl::Status CreateFolder(const Path& path);
  virtual absl::Status WriteNew(const Path& path, std::span<const std::string_view> parts);
  virtual absl::Status Rename(const Path& from, const Path& to);
  // Both are false if there is no such file.
  virtual bool Remove(const Path& path);
  virtual bool MarkUsed(const Path& path);
  // The files in the folder's folders, until `visit` returns false.
  virtual void List(const Path& folder, const std::function<bool(File)>& visit);
  // The files in the folder itself. False once `visit` is.
  static bool ListOne(const Path& folder, const std::function<bool(File)>& visit);
  // Adds to a number that all processes share, and returns the sum. It starts at 0.
  virtual absl::StatusOr<int64_t> AddToCounter(const Path& path, int64_t amount);
};

}  // namespace nforge::host

#endif  // NFORGE_HOST_CACHE_FILE_SYSTEM_H_
