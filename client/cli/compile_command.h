#ifndef NFORGE_CLIENT_CLI_COMPILE_COMMAND_H_
#define NFORGE_CLIENT_CLI_COMPILE_COMMAND_H_

#include <string>

#include "client/cli/cli.h"
#include "client/cli/exit_code.h"
#include "neutron/v1/options.pb.h"

namespace nforge {

struct CompileCommand {
  std::string file;
  std::string out;
  // Empty compiles in this process.
  std::string server;
  std::string cache_dir;
  double timeout_seconds = 600;
  bool json = false;
  bool quiet = false;
  bool verbose = false;
  neutron::v1::CompileOptions options;
};

ExitCode Run(const CompileCommand& command, const Connect& connect);

}  // namespace nforge

#endif  // NFORGE_CLIENT_CLI_COMPILE_COMMAND_H_
