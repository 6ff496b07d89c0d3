#include <grpc/grpc.h>

#include <cstdlib>

#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "client/cli/cli.h"

// gRPC closes its connections on threads of its own, which cannot be joined. So nothing is torn
// down under them: gRPC is never shut down, and no library's destructor runs at exit.
int main(int argc, char** argv) {
  // gRPC would log each failed handshake, and bury the one error that says what to do.
  if (std::getenv("GRPC_VERBOSITY") == nullptr && std::getenv("GRPC_TRACE") == nullptr) {
    absl::InitializeLog();
    absl::SetStderrThreshold(absl::LogSeverity::kFatal);
  }
  std::quick_exit(nforge::RunCli(argc, argv, [](const nforge::RemoteSettings& settings) {
    grpc_init();
    return nforge::MakeRemoteCompiler(settings);
  }));
}
