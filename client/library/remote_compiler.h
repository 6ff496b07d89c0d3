#ifndef NFORGE_CLIENT_LIBRARY_REMOTE_COMPILER_H_
#define NFORGE_CLIENT_LIBRARY_REMOTE_COMPILER_H_

#include <chrono>
#include <memory>
#include <string>

#include "client/library/compiler.h"

namespace nforge {

struct RemoteSettings {
  // HOST:PORT, or any other gRPC target.
  std::string address;
  // For each call.
  std::chrono::milliseconds timeout = std::chrono::minutes(10);
};

// It connects on first use.
std::unique_ptr<Compiler> MakeRemoteCompiler(const RemoteSettings& settings);

}  // namespace nforge

#endif  // NFORGE_CLIENT_LIBRARY_REMOTE_COMPILER_H_
