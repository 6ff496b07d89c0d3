#include "host/files/source_files.h"

#include <sys/stat.h>

namespace nforge::host {

void SourceFiles::Add(const std::filesystem::path& path) {
  struct stat facts = {};
  if (stat(path.c_str(), &facts) != 0) return;
  const Lock lock(mutex_);
  files_.emplace(facts.st_dev, facts.st_ino);
}

bool SourceFiles::Contains(const std::filesystem::path& path) const {
  struct stat facts = {};
  if (stat(path.c_str(), &facts) != 0) return false;
  const Lock lock(mutex_);
  return files_.contains({facts.st_dev, facts.st_ino});
}

}  // namespace nforge::host
