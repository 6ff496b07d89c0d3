#ifndef NFORGE_HOST_FILES_SHAREABLE_H_
#define NFORGE_HOST_FILES_SHAREABLE_H_

#include <filesystem>
#include <optional>

#include "absl/status/statusor.h"
#include "core/base/shared_bytes.h"

namespace nforge::host {

// Large bytes that a worker process will need are kept in sealed memory files, which it can map and
// not change. Small ones, and any for which no such file can be had, are ordinary memory.

struct WritableBytes {
  char* data = nullptr;
  SharedBytes bytes;
};

// Its pages are not touched until they are written.
WritableBytes AllocateShareable(size_t size);
// Of a regular file.
absl::StatusOr<SharedBytes> ReadShareable(const std::filesystem::path& path);

struct MemoryFilePlace {
  int file = -1;
  uint64_t offset = 0;
};

// For any part of what the two above have returned. The file is open while the bytes are alive.
std::optional<MemoryFilePlace> FindMemoryFile(std::string_view bytes);

}  // namespace nforge::host

#endif  // NFORGE_HOST_FILES_SHAREABLE_H_
