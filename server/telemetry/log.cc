#include "server/telemetry/log.h"

#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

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
  spdlog::set_default_logger(spdlog::stderr_logger_mt("nforged"));
  spdlog::set_pattern(R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l"%v})",
                      spdlog::pattern_time_type::utc);
  spdlog::set_level(ToSpdlog(least));
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverity::kFatal);
  static auto* const sink = new LibrarySink;
  absl::AddLogSink(sink);
}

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
