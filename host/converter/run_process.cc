#include "host/converter/run_process.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/steady_timer.hpp>
#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "host/observer/observer.h"
#include "host/process/process_tree.h"

namespace nforge::host {
namespace {

namespace asio = boost::asio;

constexpr auto kTick = std::chrono::milliseconds(5);
// Measuring walks /proc and the workspace.
constexpr auto kMeasureEvery = std::chrono::milliseconds(100);

class Supervisor {
 public:
  Supervisor(const Workspace& workspace, const ProcessLimits& limits,
             const std::function<bool()>& is_wanted)
      : workspace_(workspace),
        limits_(limits),
        is_wanted_(is_wanted),
        given_bytes_(workspace.Bytes()) {}

  absl::StatusOr<core::Conversion> Run(std::vector<std::string> arguments) {
    NFORGE_ASSIGN_OR_RETURN(Confinement confinement,
                            limits_.confine ? limits_.confine(workspace_.path()) : Confinement());
    std::array<int, 2> pipe = {};
    if (pipe2(pipe.data(), O_CLOEXEC) != 0) return FileError("run", arguments.front());
    log_pipe_.assign(pipe[0]);
    // The kernel's limit catches what grows too fast to be measured. It also counts memory that is
    // reserved and never used, so it is wider.
    const absl::Status started =
        tree_.Start({.arguments = std::move(arguments),
                     .folder = workspace_.path(),
                     .log_file = pipe[1],
                     .max_file_bytes = limits_.output_bytes,
                     .max_data_bytes = 2 * limits_.memory_bytes + (uint64_t{1} << 30),
                     .confinement = std::move(confinement)});
    close(pipe[1]);
    NFORGE_RETURN_IF_ERROR(started);
    ReadLog();
    Watch();
    io_.run();
    if (cancelled_) return absl::CancelledError("the conversion was cancelled");
    if (result_.outcome == core::Conversion::kConverted) JudgeExit();
    result_.log = SharedBytes(std::move(log_));
    return std::move(result_);
  }

 private:
  void ReadLog() {
    log_pipe_.async_read_some(
        asio::buffer(buffer_), [this](boost::system::error_code error, size_t count) {
          log_.append(buffer_.data(), count);
          if (log_.size() > limits_.log_bytes) {
            Stop(core::Conversion::kOverOutput,
                 absl::StrCat("wrote over ", FormatBytes(limits_.log_bytes), " to its log"));
          } else if (!error) {
            return ReadLog();
          }
          log_ended_ = true;
          if (killed_) timer_.cancel();
        });
  }

  void Watch() {
    timer_.expires_after(kTick);
    timer_.async_wait([this](boost::system::error_code) {
      if (!killed_) CheckLimits();
      if (!killed_) return Watch();
      if (log_ended_) return;
      // The rest of the log is in the pipe. This is in case something escaped and holds it open.
      timer_.expires_after(std::chrono::seconds(1));
      timer_.async_wait([this](boost::system::error_code) { log_pipe_.close(); });
    });
  }

  void CheckLimits() {
    const Clock::time_point now = Clock::now();
    cancelled_ = !is_wanted_();
    if (cancelled_ || tree_.LeaderHasEnded()) return Kill();
    if (Seconds(now - started_) > limits_.seconds)
      return Stop(core::Conversion::kTimedOut,
                  absl::StrCat("did not finish in ", limits_.seconds, " s"));
    if (now - measured_ < kMeasureEvery) return;
    measured_ = now;
    if (tree_.MemoryBytes() > limits_.memory_bytes)
      return Stop(core::Conversion::kOverMemory,
                  absl::StrCat("used over ", FormatBytes(limits_.memory_bytes), " of memory"));
    if (workspace_.Bytes() > given_bytes_ + limits_.output_bytes) StopForOutput();
  }

  void JudgeExit() {
    if (WIFSIGNALED(exit_status_) && WTERMSIG(exit_status_) == SIGXFSZ) {
      StopForOutput();
    } else if (WIFSIGNALED(exit_status_)) {
      Stop(core::Conversion::kCrashed,
           absl::StrCat("crashed (", strsignal(WTERMSIG(exit_status_)), ")"));
    } else if (WEXITSTATUS(exit_status_) != 0) {
      Stop(core::Conversion::kRejected,
           absl::StrCat("failed with exit code ", WEXITSTATUS(exit_status_)));
    }
  }

  void StopForOutput() {
    Stop(core::Conversion::kOverOutput,
         absl::StrCat("wrote over ", FormatBytes(limits_.output_bytes), " of files"));
  }

  void Stop(core::Conversion::Outcome outcome, std::string failure) {
    if (result_.outcome == core::Conversion::kConverted) result_ = {outcome, std::move(failure)};
    Kill();
  }

  void Kill() {
    if (!std::exchange(killed_, true)) exit_status_ = tree_.Kill();
  }

  const Workspace& workspace_;
  const ProcessLimits& limits_;
  const std::function<bool()>& is_wanted_;
  const uint64_t given_bytes_;
  const Clock::time_point started_ = Clock::now();
  Clock::time_point measured_ = started_;

  asio::io_context io_;
  asio::posix::stream_descriptor log_pipe_{io_};
  asio::steady_timer timer_{io_};
  ProcessTree tree_;
  std::array<char, 65536> buffer_ = {};
  std::string log_;
  core::Conversion result_;
  int exit_status_ = 0;
  bool killed_ = false;
  bool cancelled_ = false;
  bool log_ended_ = false;
};

}  // namespace

absl::StatusOr<core::Conversion> RunProcess(std::vector<std::string> arguments,
                                            const Workspace& workspace, const ProcessLimits& limits,
                                            const std::function<bool()>& is_wanted) {
  return Supervisor(workspace, limits, is_wanted).Run(std::move(arguments));
}

}  // namespace nforge::host
