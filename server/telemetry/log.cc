#include "server/telemetry/log.h"

#include <poll.h>
#include <spdlog/sinks/base_sink.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <climits>
#include <deque>
#include <thread>

#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/log/log_sink.h"
#include "absl/log/log_sink_registry.h"
#include "absl/strings/str_cat.h"
#include "core/base/text.h"

namespace nforge::server {
namespace {

constexpr size_t kMaxTextBytes = 1000;

spdlog::level::level_enum ToSpdlog(LogLevel level) {
  constexpr spdlog::level::level_enum kLevels[] = {spdlog::level::debug, spdlog::level::info,
                                                   spdlog::level::warn, spdlog::level::err};
  return kLevels[static_cast<int>(level)];
}

class NeverBlockingSink final : public spdlog::sinks::base_sink<std::mutex> {
 public:
  // Whether nothing waits any more.
  bool Drain() {
    const std::lock_guard lock(mutex_);
    flush_();
    return backlog_.empty();
  }
  uint64_t dropped() const { return dropped_; }

 private:
  void sink_it_(const spdlog::details::log_msg& message) override {
    constexpr size_t kMaxBacklogBytes = size_t{4} << 20;
    spdlog::memory_buf_t line;
    formatter_->format(message, line);
    if (backlog_bytes_ + line.size() > kMaxBacklogBytes) {
      ++dropped_;
    } else {
      backlog_bytes_ += backlog_.emplace_back(line.data(), line.size()).size();
    }
    flush_();
  }

  // Standard error is shared with the parent, so it cannot be made non-blocking. But a pipe that is
  // ready takes PIPE_BUF bytes at once.
  void flush_() override {
    for (pollfd output = {STDERR_FILENO, POLLOUT}; !backlog_.empty() && poll(&output, 1, 0) > 0;) {
      std::string& line = backlog_.front();
      const ssize_t written =
          write(STDERR_FILENO, line.data(), std::min<size_t>(line.size(), PIPE_BUF));
      if (written < 0 && (errno == EAGAIN || errno == EINTR)) return;
      if (written <= 0) ++dropped_;
      const size_t gone = written > 0 ? written : line.size();
      backlog_bytes_ -= gone;
      if (line.erase(0, gone).empty()) backlog_.pop_front();
    }
  }

  std::deque<std::string> backlog_;
  size_t backlog_bytes_ = 0;
  std::atomic<uint64_t> dropped_ = 0;
};

// It is never destroyed, since gRPC's threads may log during the exit.
const std::shared_ptr<NeverBlockingSink>& Sink() {
  static const auto* const sink = new std::shared_ptr(std::make_shared<NeverBlockingSink>());
  return *sink;
}

class LibrarySink final : public absl::LogSink {
 public:
  void Send(const absl::LogEntry& entry) override {
    LogLine(
        entry.log_severity() >= absl::LogSeverity::kError ? LogLevel::kWarning : LogLevel::kDebug,
        "library")
        .Text("message", entry.text_message());
  }
};

}  // namespace

void StartLogging(LogLevel least) {
  spdlog::set_default_logger(std::make_shared<spdlog::logger>("nforged", Sink()));
  spdlog::set_pattern(R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l"%v})",
                      spdlog::pattern_time_type::utc);
  spdlog::set_level(ToSpdlog(least));
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverity::kFatal);
  static auto* const sink = new LibrarySink;
  absl::AddLogSink(sink);
}

void FlushLog(std::chrono::milliseconds patience) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (!Sink()->Drain() && std::chrono::steady_clock::now() < deadline)
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
}

uint64_t DroppedLogLines() { return Sink()->dropped(); }

LogLine::~LogLine() { spdlog::default_logger_raw()->log(ToSpdlog(level_), fields_); }

LogLine& LogLine::Text(std::string_view key, std::string_view value) {
  if (!value.empty())
    absl::StrAppend(&fields_, ",\"", key, "\":", JsonString(value.substr(0, kMaxTextBytes)));
  return *this;
}

LogLine& LogLine::Number(std::string_view key, double value) {
  absl::StrAppend(&fields_, ",\"", key, "\":", value);
  return *this;
}

}  // namespace nforge::server
