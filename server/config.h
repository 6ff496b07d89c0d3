#ifndef NFORGE_SERVER_CONFIG_H_
#define NFORGE_SERVER_CONFIG_H_

#include <string>
#include <variant>

#include "server/auth/authenticator.h"
#include "server/sandbox/sandbox.h"
#include "server/session/services.h"
#include "server/telemetry/log.h"
#include "server/valkey/settings.h"

namespace nforge::server {

struct DaemonConfig {
  std::string listen = "127.0.0.1:7411";
  // Empty switches the metrics off.
  std::string metrics = "127.0.0.1:7412";
  // Empty switches these off.
  std::string status;
  std::string health;
  // Without a host there is none.
  ValkeySettings shared_cache;
  double max_connection_seconds = 300;
  host::EngineSettings engine;
  ServiceSettings service;
  // Negative for the default, which follows from the bytes in flight.
  WorkerLimits worker_limits = {.memory_bytes = -1};
  double quarantine_seconds = 60;
  SandboxSettings sandbox;
  AuthSettings auth;
  std::string config_file;
  double stall_seconds = 60;
  double drain_delay_seconds = 0;
  double shutdown_grace_seconds = 600;
  bool stop_with_stdin = false;
  LogLevel log_level = LogLevel::kInfo;
};

// From flags, then NFORGED_ variables, then the file that --config names. Returns the exit code
// instead if it has printed help or an error.
std::variant<DaemonConfig, int> ReadConfig(int argc, char** argv);

}  // namespace nforge::server

#endif  // NFORGE_SERVER_CONFIG_H_
