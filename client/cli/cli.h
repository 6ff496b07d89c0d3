#ifndef NFORGE_CLIENT_CLI_CLI_H_
#define NFORGE_CLIENT_CLI_CLI_H_

#include <functional>
#include <memory>

#include "client/library/remote_compiler.h"

namespace nforge {

// Loading gRPC takes longer than most compiles. So `nforge` does not link it, and hands a request
// for a daemon to `nforge-remote`, which does. The two differ only in this function.
using Connect =
    std::function<absl::StatusOr<std::unique_ptr<RemoteCompiler>>(const RemoteSettings&)>;

// Returns the exit code, with standard output flushed.
int RunCli(int argc, char** argv, const Connect& connect);

}  // namespace nforge

#endif  // NFORGE_CLIENT_CLI_CLI_H_
