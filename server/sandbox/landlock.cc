#include "server/sandbox/landlock.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "absl/cleanup/cleanup.h"
#include "core/base/status_macros.h"
#include "host/files/files.h"

namespace nforge::server {
namespace {

// The headers that we build against are older than Landlock.
constexpr int kCreateRuleset = 444;
constexpr int kAddRule = 445;
constexpr int kAskForVersion = 1;
constexpr int kPathBeneath = 1;

constexpr uint64_t kExecute = 1 << 0;
constexpr uint64_t kWriteFile = 1 << 1;
constexpr uint64_t kReadFile = 1 << 2;
constexpr uint64_t kReadFolder = 1 << 3;
constexpr uint64_t kMakeDevices = 1 << 6 | 1 << 11;
constexpr uint64_t kRightsOfVersion1 = (1 << 13) - 1;
constexpr uint64_t kMoveBetweenFolders = 1 << 13;
constexpr uint64_t kTruncate = 1 << 14;
constexpr uint64_t kBindAndConnectTcp = 3;
constexpr uint64_t kAbstractSocketsAndSignals = 3;

struct Restrictions {
  uint64_t files;
  uint64_t network;
  uint64_t scopes;
};

struct [[gnu::packed]] PathRule {
  uint64_t rights;
  int32_t file;
};

absl::Status Allow(int ruleset, const std::filesystem::path& path, uint64_t rights) {
  const int file = open(path.c_str(), O_PATH | O_CLOEXEC);
  if (file < 0)
    return errno == EMFILE || errno == ENFILE ? host::FileError("open", path) : absl::OkStatus();
  const absl::Cleanup closer = [file] { close(file); };
  struct stat facts = {};
  if (fstat(file, &facts) != 0 || !S_ISDIR(facts.st_mode))
    rights &= kExecute | kWriteFile | kReadFile | kTruncate;
  const PathRule rule = {rights, file};
  // EBADFD is for a pipe or a socket, which Landlock does not restrict.
  if (syscall(kAddRule, ruleset, kPathBeneath, &rule, 0) == 0 || errno == EBADFD)
    return absl::OkStatus();
  return host::FileError("admit to the sandbox", path);
}

}  // namespace

int LandlockVersion() {
  return std::max(static_cast<int>(syscall(kCreateRuleset, nullptr, 0, kAskForVersion)), 0);
}

absl::StatusOr<std::shared_ptr<const int>> CreateRuleset(
    std::span<const std::filesystem::path> readable,
    std::span<const std::filesystem::path> writable) {
  const int version = LandlockVersion();
  const Restrictions restrictions = {
      kRightsOfVersion1 | (version >= 2 ? kMoveBetweenFolders : 0) | (version >= 3 ? kTruncate : 0),
      version >= 4 ? kBindAndConnectTcp : 0, version >= 6 ? kAbstractSocketsAndSignals : 0};
  const auto file =
      static_cast<int>(syscall(kCreateRuleset, &restrictions, sizeof restrictions, 0));
  if (file < 0) return absl::ErrnoToStatus(errno, "cannot create a Landlock ruleset");
  std::shared_ptr<const int> ruleset(new int(file), [](const int* ended) {
    close(*ended);
    delete ended;
  });
  for (const std::filesystem::path& path : readable)
    NFORGE_RETURN_IF_ERROR(Allow(file, path, kExecute | kReadFile | kReadFolder));
  for (const std::filesystem::path& path : writable)
    NFORGE_RETURN_IF_ERROR(Allow(file, path, restrictions.files & ~kMakeDevices));
  return ruleset;
}

}  // namespace nforge::server
