#ifndef NFORGE_CORE_ARCHIVE_ZIP_ARCHIVE_H_
#define NFORGE_CORE_ARCHIVE_ZIP_ARCHIVE_H_

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "core/base/shared_bytes.h"
#include "core/graph/read_cost.h"

namespace nforge::core {

// A zip file in memory. Entries are touched only when they are read, and are checked then.
class ZipArchive {
 public:
  // Both must outlive the archive. What it unpacks to is added to `cost`.
  static absl::StatusOr<ZipArchive> Open(std::string_view bytes, ReadCost& cost);

  // Names, with forward slashes, and their indices.
  const std::map<std::string, uint64_t, std::less<>>& entries() const { return entries_; }

  // An entry that is not compressed is not copied. At least `spare` bytes may be read past its end.
  absl::StatusOr<SharedBytes> Read(std::string_view name, size_t spare = 0);

  // Counts bytes that are made from the archive against a limit, which grows with the archive's own
  // size. Read does so itself.
  absl::Status Spend(uint64_t bytes, std::string_view what);

 private:
  struct Directory;

  ZipArchive() = default;

  std::string_view bytes_;
  std::shared_ptr<Directory> directory_;
  std::map<std::string, uint64_t, std::less<>> entries_;
  uint64_t allowance_ = 0;
  ReadCost* cost_ = nullptr;
};

// An archive without compression or dates, so that the same files give the same bytes. Each file
// has its name and its contents.
absl::StatusOr<SharedBytes> WriteZip(std::span<const std::pair<std::string, SharedBytes>> files);

}  // namespace nforge::core

#endif  // NFORGE_CORE_ARCHIVE_ZIP_ARCHIVE_H_
