#include "host/files/mapped.h"

#include <fcntl.h>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <map>
#include <memory>
#include <tuple>

#include "absl/cleanup/cleanup.h"
#include "host/files/files.h"
#include "host/lock/mutex.h"

namespace nforge::host {
namespace {

auto VersionOf(int file) {
  struct stat facts = {};
  fstat(file, &facts);
  return std::tuple(facts.st_size, facts.st_mtim.tv_sec, facts.st_mtim.tv_nsec);
}

struct MappedFile {
  size_t size = 0;
  std::weak_ptr<const void> owner;
  // Open if the file may change.
  int watched = -1;
  decltype(VersionOf(0)) version;
};

struct MappedFiles {
  static MappedFiles& All() {
    static auto* const all = new MappedFiles;
    return *all;
  }

  const MappedFile* Find(std::string_view bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    const auto after = by_start.upper_bound(bytes.data());
    if (after == by_start.begin()) return nullptr;
    const auto& [start, file] = *std::prev(after);
    return std::less_equal()(bytes.data() + bytes.size(), start + file.size) ? &file : nullptr;
  }

  Mutex mutex;
  std::map<const char*, MappedFile> by_start ABSL_GUARDED_BY(mutex);
};

absl::StatusOr<SharedBytes> Map(int file, size_t size, bool may_change) {
  const auto version = may_change ? VersionOf(file) : decltype(VersionOf(file))();
  void* pages = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0);
  if (pages == MAP_FAILED) return absl::ErrnoToStatus(errno, "cannot map a file");
  const char* start = static_cast<const char*>(pages);
  const int watched = may_change ? fcntl(file, F_DUPFD_CLOEXEC, 0) : -1;
  MappedFiles& all = MappedFiles::All();
  const std::shared_ptr<const void> owner(pages, [&all, start, size, watched](void* ended) {
    Lock lock(all.mutex);
    all.by_start.erase(start);
    lock.unlock();
    munmap(ended, size);
    if (watched >= 0) close(watched);
  });
  const Lock lock(all.mutex);
  all.by_start[start] = {size, owner, watched, version};
  return SharedBytes(owner, {start, size});
}

}  // namespace

absl::StatusOr<SharedBytes> MapFile(const std::filesystem::path& path, size_t max_bytes) {
  std::error_code not_regular;
  const size_t size = std::filesystem::file_size(path, not_regular);
  const int file = not_regular || size > max_bytes ? -1 : open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return ReadFile(path, max_bytes);
  const absl::Cleanup closer = [file] { close(file); };
  absl::StatusOr<SharedBytes> bytes = Map(file, size, /*may_change=*/true);
  return bytes.ok() ? bytes : ReadFile(path, max_bytes);
}

absl::StatusOr<SharedBytes> MapOpenFile(int file, size_t size) {
  return Map(file, size, /*may_change=*/false);
}

SharedBytes MapCopy(const absl::Cord& pieces) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::tmpfile(), std::fclose);
  const auto write = [&file](std::string_view piece) {
    return std::fwrite(piece.data(), 1, piece.size(), file.get()) == piece.size();
  };
  if (file && std::all_of(pieces.chunk_begin(), pieces.chunk_end(), write) &&
      std::fflush(file.get()) == 0) {
    if (absl::StatusOr<SharedBytes> mapped = MapOpenFile(fileno(file.get()), pieces.size());
        mapped.ok())
      return *std::move(mapped);
  }
  return SharedBytes(std::string(pieces));
}

std::optional<SharedBytes> FindMapped(std::string_view bytes) {
  MappedFiles& all = MappedFiles::All();
  const Lock lock(all.mutex);
  const MappedFile* file = all.Find(bytes);
  return file != nullptr ? std::optional(SharedBytes(file->owner.lock(), bytes)) : std::nullopt;
}

bool IsUnchanged(std::string_view bytes) {
  MappedFiles& all = MappedFiles::All();
  const Lock lock(all.mutex);
  const MappedFile* file = all.Find(bytes);
  return file == nullptr || file->watched < 0 || VersionOf(file->watched) == file->version;
}

void PageOutMappedFiles() {
  malloc_trim(0);
  MappedFiles& all = MappedFiles::All();
  const Lock lock(all.mutex);
  for (const auto& [start, file] : all.by_start)
    madvise(const_cast<char*>(start), file.size, MADV_DONTNEED);
}

}  // namespace nforge::host
