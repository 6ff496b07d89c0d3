#include "host/converter/workspace.h"

#include <chrono>
#include <cstdlib>

#include "absl/strings/str_cat.h"

namespace nforge::host {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "nforge-converter-";

void RemoveTree(const fs::path& root) {
  std::error_code error, ignored;
  fs::remove_all(root, error);
  if (!error) return;
  // The child has made a folder read-only.
  fs::permissions(root, fs::perms::owner_all, ignored);
  for (fs::recursive_directory_iterator entry(root, error); !error && entry != end(entry);
       entry.increment(error)) {
    if (fs::is_directory(entry->symlink_status(ignored)))
      fs::permissions(entry->path(), fs::perms::owner_all, ignored);
  }
  fs::remove_all(root, ignored);
}

}  // namespace

fs::path Workspace::Parent() {
  const char* folder = std::getenv("TMPDIR");
  std::error_code ignored;
  return fs::absolute(folder != nullptr && *folder != '\0' ? folder : "/tmp", ignored);
}

bool Workspace::IsOne(const fs::path& path) {
  return path.filename().native().starts_with(kPrefix);
}

absl::StatusOr<std::unique_ptr<Workspace>> Workspace::Create() {
  std::string path = Parent() / absl::StrCat(kPrefix, "XXXXXX");
  if (mkdtemp(path.data()) == nullptr)
    return FileError("create a folder for the converter in", Parent());
  return std::unique_ptr<Workspace>(new Workspace(path));
}

void Workspace::RemoveAbandoned() {
  // A younger one may not have been locked yet.
  const auto cutoff = fs::file_time_type::clock::now() - std::chrono::seconds(10);
  std::error_code error, ignored;
  for (fs::directory_iterator entry(Parent(), error); !error && entry != end(entry);
       entry.increment(error)) {
    if (!IsOne(entry->path()) || !fs::is_directory(entry->symlink_status(ignored)) ||
        entry->last_write_time(ignored) > cutoff)
      continue;
    if (const FileLock lock(entry->path(), /*wait=*/false); lock.held()) RemoveTree(entry->path());
  }
}

Workspace::~Workspace() { RemoveTree(path_); }

uint64_t Workspace::Bytes() const {
  // Empty files use up a disk too.
  constexpr uint64_t kLeastBytes = 4096;
  uint64_t total = 0;
  std::error_code error, ignored;
  for (fs::recursive_directory_iterator entry(path_, error); !error && entry != end(entry);
       entry.increment(error)) {
    const uint64_t size =
        fs::is_regular_file(entry->symlink_status(ignored)) ? entry->file_size(ignored) : 0;
    total += ignored ? 0 : std::max(size, kLeastBytes);
  }
  return total;
}

absl::Status Workspace::Write(std::string_view name, std::string_view bytes) const {
  return WriteNewFile(path_ / name, std::span(&bytes, 1));
}

absl::StatusOr<SharedBytes> Workspace::Read(std::string_view name, size_t max_bytes) const {
  std::error_code ignored;
  if (!fs::is_regular_file(fs::symlink_status(path_ / name, ignored)))
    return absl::NotFoundError("no such file");
  return ReadFile(path_ / name, max_bytes);
}

}  // namespace nforge::host
