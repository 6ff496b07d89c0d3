#ifndef NFORGE_HOST_FILES_MAPPED_H_
#define NFORGE_HOST_FILES_MAPPED_H_

#include <filesystem>
#include <optional>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "core/base/shared_bytes.h"

namespace nforge::host {

// Files that are used in place. Their pages are the kernel's cache, which can drop them and read
// them again.

// As ReadFile, but a regular file is mapped. If it is truncated meanwhile, reading raises SIGBUS.
absl::StatusOr<SharedBytes> MapFile(const std::filesystem::path& path, size_t max_bytes);
// The first bytes of an open file that does not change. The descriptor may be closed afterwards.
absl::StatusOr<SharedBytes> MapOpenFile(int file, size_t size);
// Joins the pieces in a temporary file, or in memory if there is no room for one.
SharedBytes MapCopy(const absl::Cord& pieces);

// The same bytes with their owner, if they are in a mapping of these functions.
std::optional<SharedBytes> FindMapped(std::string_view bytes);
// False if they are in a file of MapFile that has been written to since.
bool IsUnchanged(std::string_view bytes);
// Takes all their pages out of this process, until they are read again, and the free ones of the
// heap too.
void PageOutMappedFiles();

}  // namespace nforge::host

#endif  // NFORGE_HOST_FILES_MAPPED_H_
