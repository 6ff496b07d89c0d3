#ifndef NFORGE_HOST_CONVERTER_WORKSPACE_H_
#define NFORGE_HOST_CONVERTER_WORKSPACE_H_

#include <filesystem>
#include <memory>
#include <string_view>

#include "host/files/files.h"

namespace nforge::host {

// A private folder for one child process, under $TMPDIR. It is removed with all that is in it.
class Workspace {
 public:
  static absl::StatusOr<std::unique_ptr<Workspace>> Create();
  // Where they are made, and whether a path is one.
  static std::filesystem::path Parent();
  static bool IsOne(const std::filesystem::path& path);
  // Those of processes that were killed.
  static void RemoveAbandoned();

  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  ~Workspace();

  const std::filesystem::path& path() const { return path_; }
  uint64_t Bytes() const;

  absl::Status Write(std::string_view name, std::string_view bytes) const;
  // NOT_FOUND unless it is a plain file: a link could lead anywhere, and a pipe could block.
  absl::StatusOr<SharedBytes> Read(std::string_view name, size_t max_bytes) const;

 private:
  explicit Workspace(std::filesystem::path path)
      : path_(std::move(path)), lock_(path_, /*wait=*/true) {}

  const std::filesystem::path path_;
  const FileLock lock_;
};

}  // namespace nforge::host

#endif  // NFORGE_HOST_CONVERTER_WORKSPACE_H_
