#ifndef NFORGE_CLIENT_CLI_BACKEND_H_
#define NFORGE_CLIENT_CLI_BACKEND_H_

#include <memory>

#include "client/cli/command.h"
#include "client/library/local_compiler.h"
#include "host/lock/mutex.h"

namespace nforge {

// The daemon or the local compiler that the flags ask for.
class Backend {
 public:
  // For a command that needs a daemon.
  void AddServerFlags(CLI::App& command);
  // For one that can also work in this process.
  void AddFlags(CLI::App& command);
  void AddFallbackFlag(CLI::App& command);
  // Before Open. The work is then done in this process.
  void DumpPasses(decltype(EngineSettings::dump_pass) dump);

  // Before standard input is read, since connecting may hand it to another program.
  Failure Open(Program& program);

  // Null if the work is done here.
  RemoteCompiler* remote() const { return remote_.get(); }
  Compiler& compiler() const { return remote_ ? *remote_ : *local_; }

  // On the daemon, and then here if that was asked for and the daemon cannot serve.
  Failure Compile(std::string_view file, const neutron::v1::CompileOptions& options,
                  const CallOptions& call, Console& console, CompileResult& result);

 private:
  Failure OpenLocal(Console& console);

  RemoteSettings remote_settings_;
  LocalSettings local_settings_;
  CLI::Option* timeout_ = nullptr;
  bool can_be_local_ = false;
  bool is_local_ = false;
  bool falls_back_ = false;
  std::unique_ptr<RemoteCompiler> remote_;
  // Held while `local_` is made, which several threads that fall back may ask for at once.
  Mutex mutex_;
  std::unique_ptr<Compiler> local_;
};

}  // namespace nforge

#endif  // NFORGE_CLIENT_CLI_BACKEND_H_
