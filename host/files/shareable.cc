#include "host/files/shareable.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <map>

#include "absl/cleanup/cleanup.h"
#include "host/files/files.h"
#include "host/lock/mutex.h"

namespace nforge::host {
namespace {

// Below this, a copy is cheaper than a file and its mappings.
constexpr size_t kLeastBytes = size_t{256} << 10;
// Each is a mapping, of which a process may have 65,530.
constexpr size_t kMaxFiles = 16384;
// Linux 5.1; older headers lack the name. Only mappings that exist already can write.
constexpr int kSealFutureWrite = 0x10;

class MemoryFiles {
 public:
  static MemoryFiles& All() {
    static auto* const all = new MemoryFiles;
    return *all;
  }

  // Null if there can be no more.
  std::shared_ptr<char> Create(size_t size) {
    const int file = HasRoom() ? memfd_create("nforge", MFD_CLOEXEC | MFD_ALLOW_SEALING) : -1;
    if (file < 0) return nullptr;
    void* pages = ftruncate(file, static_cast<off_t>(size)) == 0
                      ? mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)
                      : MAP_FAILED;
    if (pages == MAP_FAILED) {
      close(file);
      return nullptr;
    }
    std::shared_ptr<char> start(static_cast<char*>(pages), [this, file, size](char* ended) {
      Lock lock(mutex_);
      by_start_.erase(ended);
      lock.unlock();
      munmap(ended, size);
      close(file);
    });
    if (fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | kSealFutureWrite | F_SEAL_SEAL) != 0)
      return nullptr;
    const Lock lock(mutex_);
    by_start_[start.get()] = {file, size};
    return start;
  }

  std::optional<MemoryFilePlace> Find(std::string_view bytes) {
    const Lock lock(mutex_);
    const auto after = by_start_.upper_bound(bytes.data());
    if (after == by_start_.begin()) return std::nullopt;
    const auto& [start, mapping] = *std::prev(after);
    const uint64_t offset =
        reinterpret_cast<uintptr_t>(bytes.data()) - reinterpret_cast<uintptr_t>(start);
    if (offset + bytes.size() > mapping.size) return std::nullopt;
    return MemoryFilePlace{mapping.file, offset};
  }

 private:
  struct Mapping {
    int file;
    size_t size;
  };

  // Most descriptors are left for connections.
  bool HasRoom() {
    rlimit files = {};
    getrlimit(RLIMIT_NOFILE, &files);
    const Lock lock(mutex_);
    return by_start_.size() < std::min<size_t>(kMaxFiles, files.rlim_cur / 4);
  }

  Mutex mutex_;
  std::map<const char*, Mapping> by_start_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

WritableBytes AllocateShareable(size_t size) {
  if (const std::shared_ptr<char> pages =
          size >= kLeastBytes ? MemoryFiles::All().Create(size) : nullptr)
    return {pages.get(), {pages, {pages.get(), size}}};
  const std::shared_ptr<char[]> plain = std::make_shared_for_overwrite<char[]>(size);
  return {plain.get(), {plain, {plain.get(), size}}};
}

absl::StatusOr<SharedBytes> ReadShareable(const std::filesystem::path& path) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return FileError("read", path);
  const absl::Cleanup closer = [file] { close(file); };
  struct stat facts = {};
  if (fstat(file, &facts) != 0) return FileError("read", path);
  const auto [data, bytes] = AllocateShareable(facts.st_size);
  size_t size = 0;
  while (size < bytes.size()) {
    const ssize_t count = read(file, data + size, bytes.size() - size);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) return FileError("read", path);
    if (count > 0) size += count;
  }
  return bytes.Slice(0, size);
}

std::optional<MemoryFilePlace> FindMemoryFile(std::string_view bytes) {
  return bytes.size() < kLeastBytes / 2 ? std::nullopt : MemoryFiles::All().Find(bytes);
}

}  // namespace nforge::host
