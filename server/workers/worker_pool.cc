#include "server/workers/worker_pool.h"

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstring>
#include <ctime>
#include <optional>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "host/process/process_tree.h"
#include "server/workers/worker.h"

namespace nforge::server {
namespace {

Channel::Check Until(Clock::time_point limit) {
  return [limit] {
    return Clock::now() < limit ? absl::OkStatus()
                                : absl::DeadlineExceededError("it does not answer");
  };
}

std::string DescribeExit(int status) {
  return WIFSIGNALED(status) ? strsignal(WTERMSIG(status))
                             : absl::StrCat("exit code ", WEXITSTATUS(status));
}

}  // namespace

// One place in the pool. It has no process if the last one could not be started.
class WorkerPool::Process {
 public:
  explicit Process(const WorkerLimits& limits) : limits_(limits) { Restart(); }

  // Returns how the previous process ended, as waitpid gives it.
  int Restart() {
    const int former = tree_.Kill();
    channel_.reset();
    has_greeted_ = false;
    std::array<int, 2> ends = {};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
      started_ = absl::ErrnoToStatus(errno, "socketpair");
      return former;
    }
    channel_ = std::make_unique<Channel>(ends[0]);
    // This build, even if its file has been replaced. Without TZ, reading a zip would look for
    // /etc/localtime.
    host::ProcessTree::Launch launch = {.arguments = {"/proc/self/exe", std::string(kWorkerFlag)},
                                        .max_data_bytes = MaxBytes(),
                                        .input_file = ends[1],
                                        .variables = {"TZ=UTC0"}};
    if (limits_.confined) launch.arguments.emplace_back(kConfinedFlag);
    if (const char* libraries = std::getenv("LD_LIBRARY_PATH"))
      launch.variables.push_back(absl::StrCat("LD_LIBRARY_PATH=", libraries));
    started_ = tree_.Start(launch);
    id_ = tree_.leader();
    close(ends[1]);
    return former;
  }

  bool has_greeted() const { return has_greeted_; }
  // From any thread.
  uint64_t MemoryBytes() const { return host::MemoryBytesOf(id_); }

  // Since it was started. It is known until the process has been waited for.
  double CpuSeconds() const {
    clockid_t clock = 0;
    timespec used = {};
    if (id_ == 0 || clock_getcpuclockid(id_, &clock) != 0 || clock_gettime(clock, &used) != 0)
      return 0;
    return static_cast<double>(used.tv_sec) + static_cast<double>(used.tv_nsec) / 1e9;
  }

  bool IsDead() const { return !started_.ok() || tree_.LeaderHasEnded(); }

  absl::Status AwaitGreeting() {
    NFORGE_RETURN_IF_ERROR(started_);
    if (has_greeted_) return absl::OkStatus();
    NFORGE_ASSIGN_OR_RETURN(
        const Frame greeting,
        Receive(Until(Clock::now() + Duration(std::clamp(limits_.seconds, 5.0, 30.0)))));
    has_greeted_ = greeting[0].size() == 0;
    return has_greeted_ ? absl::OkStatus() : absl::InternalError(greeting[0].view());
  }

  absl::StatusOr<Frame> Call(const Frame& order, const Channel::Check& check,
                             const Worker::Pace& pace) {
    NFORGE_RETURN_IF_ERROR(channel_->Send(order, check));
    while (true) {
      NFORGE_ASSIGN_OR_RETURN(Frame reply, Receive(check));
      if (reply[0].view() != kProgressMark) return reply;
      NFORGE_RETURN_IF_ERROR(check());
      const int share = pace ? pace(Printable(reply.back().view())) : 1;
      NFORGE_RETURN_IF_ERROR(channel_->Send({SharedBytes(absl::StrCat(share))}, check));
    }
  }

 private:
  uint64_t MaxBytes() const { return limits_.memory_bytes > 0 ? limits_.memory_bytes : UINT64_MAX; }

  absl::StatusOr<Frame> Receive(const Channel::Check& check) {
    return channel_->Receive(/*takes_files=*/false, MaxBytes(), check);
  }

  const WorkerLimits& limits_;
  host::ProcessTree tree_;
  std::atomic<pid_t> id_ = 0;
  std::unique_ptr<Channel> channel_;
  absl::Status started_;
  bool has_greeted_ = false;
};

WorkerPool::WorkerPool(const WorkerLimits& limits, host::Observer& observer)
    : limits_(limits), observer_(observer) {}

WorkerPool::~WorkerPool() = default;

absl::StatusOr<std::unique_ptr<WorkerPool>> WorkerPool::Start(int count, const WorkerLimits& limits,
                                                              host::Observer& observer) {
  std::unique_ptr<WorkerPool> pool(new WorkerPool(limits, observer));
  const Lock lock(pool->mutex_);
  for (int i = 0; i < count; ++i) {
    Process& process = *pool->all_.emplace_back(std::make_unique<Process>(pool->limits_));
    if (i == 0) NFORGE_RETURN_IF_ERROR(pool->MakeReady(process));
    pool->idle_.insert(pool->idle_.begin(), &process);
  }
  return pool;
}

absl::StatusOr<WorkerPool::Process*> WorkerPool::Take(const Sender& sender) {
  const Clock::time_point start = Clock::now();
  Lock lock(mutex_);
  while (idle_.size() <= (taken_by_.contains(sender.tenant) ? 1 : 0)) {
    freed_.wait_for(lock, std::chrono::milliseconds(20));
    lock.unlock();
    NFORGE_RETURN_IF_ERROR(sender.check());
    lock.lock();
  }
  ++taken_by_[sender.tenant];
  Process* process = idle_.back();
  idle_.pop_back();
  lock.unlock();
  observer_.OnQueueWait("worker", Seconds(Clock::now() - start));
  return process;
}

void WorkerPool::GiveBack(Process& process, std::string_view tenant) {
  const Lock lock(mutex_);
  // One that is still starting is the last choice.
  idle_.insert(process.has_greeted() ? idle_.end() : idle_.begin(), &process);
  if (--taken_by_[tenant] == 0) taken_by_.erase(tenant);
  freed_.notify_all();
}

uint64_t WorkerPool::MemoryBytes() const {
  uint64_t bytes = 0;
  for (const std::unique_ptr<Process>& process : all_) bytes += process->MemoryBytes();
  return bytes;
}

void WorkerPool::ReplaceIfDead(Process& process) {
  if (process.IsDead()) observer_.OnWorkerEnd("idle", DescribeExit(process.Restart()));
}

void WorkerPool::Tend() {
  const Lock lock(mutex_);
  for (Process* process : idle_) ReplaceIfDead(*process);
}

absl::Status WorkerPool::MakeReady(Process& process) {
  ReplaceIfDead(process);
  absl::Status status;
  // What kills a worker while it starts is no fault of the order that waits for it.
  for (int attempt = 0; attempt < 3; ++attempt) {
    status = process.AwaitGreeting();
    if (status.ok()) return status;
    observer_.OnWorkerEnd("idle", DescribeExit(process.Restart()));
  }
  return absl::UnavailableError(absl::StrCat("cannot start a worker: ", status.message()));
}

Workplace::Outcome WorkerPool::Do(const Frame& order, const Sender& sender) {
  const absl::StatusOr<Process*> process = Take(sender);
  if (!process.ok()) return {process.status()};
  const absl::Cleanup give_back = [&] { GiveBack(**process, sender.tenant); };
  // A worker that is killed from outside, as when the machine is out of memory, says nothing of its
  // model yet.
  for (bool is_last = false;; is_last = true) {
    if (absl::Status ready = MakeReady(**process); !ready.ok()) return {std::move(ready)};
    try {
      if (std::optional<Outcome> outcome = Exchange(**process, order, sender, is_last))
        return *std::move(outcome);
    } catch (...) {
      // The rest of its reply must not be taken for the next order's.
      (*process)->Restart();
      throw;
    }
  }
}

std::optional<Workplace::Outcome> WorkerPool::Exchange(Process& process, const Frame& order,
                                                       const Sender& sender, bool is_last) {
  const double cpu_before = process.CpuSeconds();
  const Channel::Check in_time = Until(Clock::now() + Duration(limits_.seconds));
  absl::Status unwanted;
  absl::StatusOr<Frame> reply = process.Call(
      order, [&] { return (unwanted = sender.check()).ok() ? in_time() : unwanted; }, sender.pace);
  observer_.OnUsage(sender.tenant, host::Usage::kCpuSeconds,
                    std::max(process.CpuSeconds() - cpu_before, 0.0));
  if (reply.ok()) return Outcome{std::move(reply)};

  const int exit = process.Restart();
  const auto ended = [&](std::string_view reason, absl::Status status) {
    observer_.OnWorkerEnd(reason, absl::StrCat(sender.subject, ": ", status.message()));
    return Outcome{std::move(status), /*is_harmful=*/unwanted.ok()};
  };
  if (!unwanted.ok())
    return ended(absl::IsDeadlineExceeded(unwanted) ? "deadline" : "cancelled", unwanted);
  if (absl::IsDeadlineExceeded(reply.status()))
    return ended("timed_out", absl::InvalidArgumentError(absl::StrCat(
                                  "the model takes longer than the server's --worker-timeout of ",
                                  limits_.seconds, " s")));
  if (WIFEXITED(exit) && WEXITSTATUS(exit) == kOutOfMemoryExitCode)
    return ended("over_memory",
                 absl::InvalidArgumentError(absl::StrCat(
                     "the model needs more memory than the server's --worker-memory of ",
                     FormatBytes(limits_.memory_bytes))));
  if (WIFSIGNALED(exit) && (WTERMSIG(exit) == SIGKILL || WTERMSIG(exit) == SIGTERM)) {
    if (is_last)
      return ended("crashed", absl::InternalError(
                                  "two workers were killed on this model, as the kernel does when "
                                  "the server is out of memory"));
    observer_.OnWorkerEnd("killed", absl::StrCat(sender.subject, ": it is tried once more"));
    return std::nullopt;
  }
  return ended("crashed", absl::InternalError(absl::StrCat("the worker crashed on this model (",
                                                           DescribeExit(exit), ")")));
}

}  // namespace nforge::server
