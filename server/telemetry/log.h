#ifndef NFORGE_SERVER_TELEMETRY_LOG_H_
#define NFORGE_SERVER_TELEMETRY_LOG_H_

#include <cstdint>
#include <string>
#include <string_view>

namespace nforge::server {

enum class LogLevel : uint8_t { kDebug, kInfo, kWarning, kError };

// Sends every line to standard error as one JSON object, gRPC's own included.
void StartLogging(LogLevel least);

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
