#include "host/process/process_tree.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "host/files/files.h"

namespace nforge::host {
namespace {

std::vector<char*> Pointers(const std::vector<std::string>& texts) {
  std::vector<char*> pointers(texts.size() + 1);
  for (size_t i = 0; i < texts.size(); ++i) pointers[i] = const_cast<char*>(texts[i].c_str());
  return pointers;
}

std::string ReadProcFile(pid_t process, std::string_view name) {
  const absl::StatusOr<SharedBytes> text =
      ReadFile(absl::StrCat("/proc/", process, "/", name), size_t{4} << 20);
  return text.ok() ? std::string(text->view()) : "";
}

void Lower(int resource, rlim_t value) {
  rlimit limit = {};
  getrlimit(resource, &limit);
  limit.rlim_cur = limit.rlim_max = std::min(limit.rlim_max, value);
  setrlimit(resource, &limit);
}

// It shares the parent's memory until it executes, so it makes system calls only.
[[noreturn]] void BecomeChild(const ProcessTree::Launch& launch, char* const* arguments,
                              char* const* environment, pid_t parent, volatile int& error) {
  setsid();
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(127);
  for (int number = 1; number < NSIG; ++number) std::signal(number, SIG_DFL);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  Lower(RLIMIT_CORE, 0);
  Lower(RLIMIT_FSIZE, launch.max_file_bytes);
  Lower(RLIMIT_DATA, launch.max_data_bytes);
  const int null = open("/dev/null", O_RDWR);
  dup2(launch.log_file >= 0 ? launch.log_file : null, STDOUT_FILENO);
  dup2(STDOUT_FILENO, STDERR_FILENO);
  dup2(launch.input_file >= 0 ? launch.input_file : null, STDIN_FILENO);
  if (!launch.confinement.Enter()) {
    error = errno;
    _exit(127);
  }
  constexpr int kCloseRange = 436;  // Linux 5.9; older headers lack the name.
  if (syscall(kCloseRange, 3, ~0U, 0) != 0) {
    for (int file = 3; file < 65536; ++file) close(file);
  }
  if (chdir(launch.folder.empty() ? "/" : launch.folder.c_str()) == 0)
    execve(arguments[0], arguments, environment);
  error = errno;
  _exit(127);
}

}  // namespace

absl::Status ProcessTree::Start(const Launch& launch) {
  const std::filesystem::path program = launch.arguments.front();
  std::vector<std::string> variables = launch.variables;
  mark_ = launch.folder.empty() ? "" : absl::StrCat("TMPDIR=", launch.folder.native());
  if (!mark_.empty()) {
    variables.insert(
        variables.end(),
        {mark_, absl::StrCat("HOME=", launch.folder.native()), "LANG=C.UTF-8",
         absl::StrCat("PATH=", program.parent_path().native(), ":/usr/local/bin:/usr/bin:/bin")});
  }
  const std::vector<char*> arguments = Pointers(launch.arguments),
                           environment = Pointers(variables);
  const pid_t parent = getpid();
  // No handler of ours may run in the child.
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  volatile int error = 0;
  // fork would copy the page tables of a large daemon, and posix_spawn cannot set limits.
  const pid_t child = vfork();  // NOLINT(bugprone-unsafe-functions)
  if (child == 0) BecomeChild(launch, arguments.data(), environment.data(), parent, error);
  if (child < 0) error = errno;
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  leader_ = std::max(child, 0);
  return error == 0 ? absl::OkStatus() : FileError("run", program, error);
}

bool ProcessTree::LeaderHasEnded() const {
  // It is not collected yet, so that its number cannot pass to another process before Kill.
  siginfo_t info = {};
  return waitid(P_PID, leader_, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid != 0;
}

std::vector<pid_t> ProcessTree::Members() const {
  if (mark_.empty()) return {leader_};
  std::vector<pid_t> members;
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/proc", error); !error && entry != end(entry);
       entry.increment(error)) {
    pid_t process = 0;
    if (!absl::SimpleAtoi(entry->path().filename().native(), &process)) continue;
    if (getsid(process) == leader_ ||
        ReadProcFile(process, "environ").find(mark_ + '\0') != std::string::npos)
      members.push_back(process);
  }
  return members;
}

uint64_t MemoryBytesOf(pid_t process) {
  uint64_t kibibytes = 0;
  const std::string status = ReadProcFile(process, "status");
  for (const std::string_view label : {"\nVmRSS:", "\nVmSwap:"}) {
    if (const size_t at = status.find(label); at != std::string::npos)
      kibibytes += std::strtoull(status.c_str() + at + label.size(), nullptr, 10);
  }
  return kibibytes * 1024;
}

uint64_t ProcessTree::MemoryBytes() const {
  uint64_t bytes = 0;
  for (const pid_t process : Members()) bytes += MemoryBytesOf(process);
  return bytes;
}

int ProcessTree::Kill() {
  if (leader_ == 0) return 0;
  killpg(leader_, SIGKILL);
  const std::vector<pid_t> members = Members();
  for (const pid_t process : members) kill(process, SIGKILL);
  int status = 0;
  while (waitpid(leader_, &status, 0) < 0 && errno == EINTR) continue;
  // A process becomes ours when its parent is gone, so each pass may find more.
  for (bool any = true; any;) {
    any = false;
    for (const pid_t process : members)
      any |= process != leader_ && waitpid(process, nullptr, 0) > 0;
  }
  leader_ = 0;
  return status;
}

void AdoptOrphans() { prctl(PR_SET_CHILD_SUBREAPER, 1); }

}  // namespace nforge::host
