#include <grpc/grpc.h>

#include <cstdlib>

#include "client/cli/cli.h"

// gRPC closes its connections on threads of its own, which cannot be joined. So nothing is torn
// down under them: gRPC is never shut down, and no library's destructor runs at exit.
int main(int argc, char** argv) {
  std::quick_exit(nforge::RunCli(argc, argv, [](const nforge::RemoteSettings& settings) {
    grpc_init();
    return nforge::MakeRemoteCompiler(settings);
  }));
}
