#ifndef SERVER_SANDBOX_SANDBOX_H_
#define SERVER_SANDBOX_SANDBOX_H_

#include <map>
#include <string>
#include <vector>

#include "host/lock/mutex.h"
#include "server/sandbox/needed_paths.h"

namespace nforge::server {

struct SandboxSettings {
  enum Mode : uint8_t { kAuto, kRequired, kOff };

  Mode mode = kAuto;
  // For converters, besides what they are known to need.
  std::vector<std::string> readable;
  std::vector<std::string> writable;
};

// Confines converters and workers with as much as the kernel has: Landlock for files, and seccomp
// for the network and other processes.
class Sandbox {
 public:
  // No setting lets a converter read the `secrets`.
  static absl::StatusOr<std::unique_ptr<Sandbox>> Create(const SandboxSettings& settings,
                                                         Paths secrets);
  // For a worker, once it has loaded its libraries.
  static absl::Status ConfineThisProcess();

  bool has_landlock() const { return has_landlock_; }
  bool has_seccomp() const { return !filter_.empty(); }
  bool confines() const { return has_landlock() || has_seccomp(); }

  absl::StatusOr<host::Confinement> For(const host::Converter& converter,
                                        const std::filesystem::path& workspace);

 private:
  Sandbox() = default;

  bool has_landlock_ = false;
  std::string filter_;
  Paths secrets_;
  Paths readable_;
  Paths writable_;
  Mutex mutex_;
  // By executable. They are found once, so that a file which appears beside a secret is never among
  // them.
  std::map<std::filesystem::path, Paths> needed_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace nforge::server

#endif  // SERVER_SANDBOX_SANDBOX_H_
