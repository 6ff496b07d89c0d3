#ifndef NFORGE_HOST_FILES_SOURCE_FILES_H_
#define NFORGE_HOST_FILES_SOURCE_FILES_H_

#include <sys/types.h>

#include <filesystem>
#include <set>
#include <utility>

#include "host/lock/mutex.h"

namespace nforge::host {

// The files that a command reads, so that it replaces none of them. A file is known by its device
// and inode, which every spelling of its path and every link to it share.
class SourceFiles {
 public:
  // A path that leads nowhere is ignored.
  void Add(const std::filesystem::path& path);
  bool Contains(const std::filesystem::path& path) const;

 private:
  mutable Mutex mutex_;
  std::set<std::pair<dev_t, ino_t>> files_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace nforge::host

#endif  // NFORGE_HOST_FILES_SOURCE_FILES_H_
