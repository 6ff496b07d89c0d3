#include <cstdio>
#include <cstdlib>

#include "host/files/files.h"
#include "server/daemon.h"
#include "server/workers/worker.h"

namespace server = nforge::server;

int main(int argc, char** argv) try {
  if (argc > 1 && argv[1] == server::kWorkerFlag)
    return server::RunWorker(argc > 2 && argv[2] == server::kConfinedFlag);
  nforge::host::OccupyStandardStreams();
  const std::variant<server::DaemonConfig, int> config = server::ReadConfig(argc, argv);
  if (const int* exit_code = std::get_if<int>(&config)) return *exit_code;
  server::StartLogging(std::get<server::DaemonConfig>(config).log_level);
  const absl::Status status = server::RunDaemon(std::get<server::DaemonConfig>(config));
  if (!status.ok())
    server::LogLine(server::LogLevel::kError, "cannot_start").Text("error", status.message());
  server::FlushLog(std::chrono::seconds(1));
  // gRPC's threads cannot be joined, so no library's destructor may run under them.
  std::quick_exit(status.ok() ? 0 : 1);
} catch (const std::exception& error) {
  std::fprintf(stderr, "nforged: %s\n", error.what());
  return 1;
}
