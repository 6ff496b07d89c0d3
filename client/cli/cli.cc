#include "client/cli/cli.h"

#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "client/cli/command.h"
#include "client/cli/heap.h"
#include "core/driver/version.h"
#include "host/flags/engine_flags.h"

namespace nforge {
namespace {

ExitCode Main(int argc, char** argv, const Connect& connect) {
  CLI::App app("Compiles quantized PyTorch graphs for NXP's Neutron NPU.", "nforge");
  app.set_version_flag("--version", FullVersion());
  app.require_subcommand(1);
  Program program = {app, connect};
  for (const auto add : {AddCompileCommand, AddInspectCommand, AddDiffCommand, AddDoctorCommand,
                         AddExplainMissCommand, AddServerCommands})
    add(program);
  host::ExpandHomeInPaths(app);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? ExitCode::kSuccess : ExitCode::kUsage;
  }
  // A file-size limit then fails the write, as a full disk does.
  std::signal(SIGXFSZ, SIG_IGN);
  return program.action();
}

}  // namespace

int RunCli(int argc, char** argv, const Connect& connect) try {
  UseHugePages();
  // Or libzip, in converting each entry's date, would look at /etc/localtime every time.
  setenv("TZ", "UTC0", /*overwrite=*/0);
  return static_cast<int>(Main(argc, argv, connect));
} catch (const std::exception& error) {
  std::fprintf(stderr, "nforge: internal error: %s\n", error.what());
  return static_cast<int>(ExitCode::kInternalError);
}

}  // namespace nforge
