#ifndef NFORGE_SERVER_TELEMETRY_LOG_H_
#define NFORGE_SERVER_TELEMETRY_LOG_H_

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

namespace nforge::server {

enum class LogLevel : uint8_t { kDebug, kInfo, kWarning, kError };

// Sends every line to standard error as one JSON object, gRPC's own included.
void StartLogging(LogLevel least);

// A reader that falls behind never holds the daemon up. Its lines wait, up to 4 MiB, and then new
// ones are dropped. This writes those that wait, for as long as `patience` if the reader is slow.
void FlushLog(std::chrono::milliseconds patience = {});
uint64_t DroppedLogLines();

// One line, written when this is destroyed.
class LogLine {
 public:
  LogLine(LogLevel level, std::string_view event) : level_(level) { Text("event", event); }
  LogLine(const LogLine&) = delete;
  LogLine& operator=(const LogLine&) = delete;
  ~LogLine();

  // Long text is cut, and empty text left out.
  LogLine& Text(std::string_view key, std::string_view value);
  LogLine& Number(std::string_view key, double value);

 private:
  const LogLevel level_;
  std::string fields_;
};

}  // namespace nforge::server

#endif  // NFORGE_SERVER_TELEMETRY_LOG_H_
