#include "server/sandbox/filters.h"

#include <linux/seccomp.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <memory>

#include "absl/strings/str_split.h"

namespace nforge::server {
namespace {

constexpr uint32_t kRefuse = SCMP_ACT_ERRNO(EPERM);

class Filter {
 public:
  explicit Filter(uint32_t otherwise) : context_(seccomp_init(otherwise), seccomp_release) {}

  // `names` have spaces between them.
  void Add(uint32_t action, std::string_view names) {
    for (const std::string_view name : absl::StrSplit(names, ' '))
      Note(seccomp_rule_add(context_.get(), action,
                            seccomp_syscall_resolve_name(std::string(name).c_str()), 0));
  }

  void AddIf(uint32_t action, const char* name, scmp_arg_cmp condition) {
    Note(seccomp_rule_add_array(context_.get(), action, seccomp_syscall_resolve_name(name), 1,
                                &condition));
  }

  absl::StatusOr<std::string> Instructions() {
    size_t size = 0;
    Note(seccomp_export_bpf_mem(context_.get(), nullptr, &size));
    std::string instructions(size, '\0');
    Note(seccomp_export_bpf_mem(context_.get(), instructions.data(), &size));
    if (error_ != 0) return absl::ErrnoToStatus(error_, "cannot build a seccomp filter");
    return instructions;
  }

 private:
  void Note(int result) { error_ = error_ != 0 ? error_ : -result; }

  const std::unique_ptr<void, void (*)(void*)> context_;
  int error_ = 0;
};

}  // namespace

// A kernel that has filters objects to the null pointer, and any other to the request.
bool HasSeccomp() {
  return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, nullptr, 0, 0) != 0 && errno == EFAULT;
}

absl::StatusOr<std::string> ConverterFilter() {
  Filter filter(SCMP_ACT_ALLOW);
  filter.Add(
      kRefuse,
      "socket connect bind listen io_uring_setup io_uring_enter io_uring_register ptrace "
      "process_vm_readv process_vm_writev pidfd_getfd bpf perf_event_open userfaultfd add_key "
      "request_key keyctl mount umount2 pivot_root chroot unshare setns open_by_handle_at");
  // Two connected streams reach nothing else, but a datagram can be sent to any path.
  for (const scmp_datum_t type : {SOCK_DGRAM, SOCK_RAW})
    filter.AddIf(kRefuse, "socketpair", {1, SCMP_CMP_MASKED_EQ, 0xF, type});
  // The limits of another process.
  filter.AddIf(kRefuse, "prlimit64", {0, SCMP_CMP_NE, 0, 0});
  return filter.Instructions();
}

absl::StatusOr<std::string> WorkerFilter() {
  Filter filter(kRefuse);
  filter.Add(
      SCMP_ACT_ALLOW,
      "read write recvmsg sendmsg poll ppoll close brk mmap mremap munmap mprotect madvise futex "
      "sched_yield clock_gettime clock_nanosleep getrandom getpid gettid rt_sigaction "
      "rt_sigprocmask rt_sigreturn restart_syscall exit exit_group");
  // Threads, and no processes. A filter cannot read clone3's flags, so the C library must use
  // clone.
  filter.Add(SCMP_ACT_ALLOW, "set_robust_list rseq");
  filter.Add(SCMP_ACT_ERRNO(ENOSYS), "clone3");
  filter.AddIf(SCMP_ACT_ALLOW, "clone", {0, SCMP_CMP_MASKED_EQ, CLONE_THREAD, CLONE_THREAD});
  // For abort().
  filter.AddIf(SCMP_ACT_ALLOW, "tgkill", {0, SCMP_CMP_EQ, static_cast<scmp_datum_t>(getpid()), 0});
  return filter.Instructions();
}

}  // namespace nforge::server
