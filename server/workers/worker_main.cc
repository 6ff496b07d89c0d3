#include <malloc.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <fstream>

#include "absl/strings/numbers.h"
#include "server/sandbox/sandbox.h"
#include "server/workers/worker.h"

namespace nforge::server {

int RunWorker(bool confined) try {
  prctl(PR_SET_NAME, "nforged-worker");
  // If the machine runs out of memory, the kernel should take a worker and not the daemon.
  std::ofstream("/proc/self/oom_score_adj") << 1000;
  // An ordinary compile's memory is kept for the next, which then has no page faults.
  constexpr int kKeptBytes = 64 << 20;
  mallopt(M_MMAP_THRESHOLD, kKeptBytes / 2);
  mallopt(M_TRIM_THRESHOLD, kKeptBytes);
  // It closes only with the process. Any earlier, and the daemon's kill would replace the exit
  // code.
  static const Channel& channel = *new Channel(STDIN_FILENO);
  const absl::Status status = confined ? Sandbox::ConfineThisProcess() : absl::OkStatus();
  if (!channel.Send({SharedBytes(std::string(status.message()))}, nullptr).ok() || !status.ok())
    return 1;
  const char* const heap_start = static_cast<char*>(sbrk(0));
  const auto pace = [](std::string_view progress) {
    const absl::StatusOr<Frame> answer =
        channel.Send({SharedBytes::Borrow(kProgressMark), SharedBytes::Borrow(progress)}, nullptr)
                .ok()
            ? channel.Receive(/*takes_files=*/false, UINT64_MAX, nullptr)
            : absl::UnavailableError("");
    int share = 1;
    // The daemon is gone.
    if (!answer.ok() || !absl::SimpleAtoi(answer->front().view(), &share)) _exit(0);
    return share;
  };
  for (Worker worker;;) {
    {
      const absl::StatusOr<Frame> order =
          channel.Receive(/*takes_files=*/true, UINT64_MAX, nullptr);
      if (absl::IsResourceExhausted(order.status())) return kOutOfMemoryExitCode;
      if (!order.ok() || !channel.Send(worker.Do(*order, pace), nullptr).ok()) return 0;
    }
    // A small block at the top of the heap would keep all below it.
    if (static_cast<char*>(sbrk(0)) - heap_start > 2 * int64_t{kKeptBytes}) malloc_trim(0);
  }
} catch (const std::bad_alloc&) {
  return kOutOfMemoryExitCode;
}

}  // namespace nforge::server
