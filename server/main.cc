#include <cstdio>

#include "server/daemon.h"

int main(int argc, char** argv) try {
  const std::variant<nforge::DaemonConfig, int> config = nforge::ReadConfig(argc, argv);
  if (const int* exit_code = std::get_if<int>(&config)) return *exit_code;
  nforge::StartLogging(std::get<nforge::DaemonConfig>(config).log_level);
  const absl::Status status = nforge::RunDaemon(std::get<nforge::DaemonConfig>(config));
  if (status.ok()) return 0;
  nforge::LogLine(nforge::LogLevel::kError, "cannot_start").Text("error", status.message());
  return 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "nforged: %s\n", error.what());
  return 1;
}
