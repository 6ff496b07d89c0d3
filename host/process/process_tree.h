#ifndef NFORGE_HOST_PROCESS_PROCESS_TREE_H_
#define NFORGE_HOST_PROCESS_PROCESS_TREE_H_

#include <sys/types.h>

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "host/process/confinement.h"

namespace nforge::host {

// A child process in a session of its own, with all that it starts. The destructor kills them all.
class ProcessTree {
 public:
  struct Launch {
    // The first is the program's path. No shell is involved.
    std::vector<std::string> arguments;
    // Its working directory, HOME and TMPDIR. Empty for a process that starts no others, and needs
    // no files.
    std::filesystem::path folder;
    // For standard output and error, and for standard input. -1 is /dev/null.
    int log_file = -1;
    uint64_t max_file_bytes = 0;
    uint64_t max_data_bytes = 0;
    int input_file = -1;
    // NAME=VALUE. It inherits none.
    std::vector<std::string> variables;
    Confinement confinement;
  };

  ProcessTree() = default;
  ProcessTree(const ProcessTree&) = delete;
  ProcessTree& operator=(const ProcessTree&) = delete;
  ~ProcessTree() { Kill(); }

  // The child dies with the calling thread.
  absl::Status Start(const Launch& launch);

  // 0 unless it has been started.
  pid_t leader() const { return leader_; }
  bool LeaderHasEnded() const;
  // Resident and swapped.
  uint64_t MemoryBytes() const;
  // Returns the leader's status, as waitpid gives it.
  int Kill();

 private:
  std::vector<pid_t> Members() const;

  pid_t leader_ = 0;
  // A process that leaves the session still has this in its environment.
  std::string mark_;
};

// Resident and swapped. 0 for a process that is gone.
uint64_t MemoryBytesOf(pid_t process);

// Makes this process the parent of whatever its children leave behind, so that Kill can wait for
// those too, and none lingers as a zombie where there is no init to collect it.
void AdoptOrphans();

}  // namespace nforge::host

#endif  // NFORGE_HOST_PROCESS_PROCESS_TREE_H_
