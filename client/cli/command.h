#ifndef NFORGE_CLIENT_CLI_COMMAND_H_
#define NFORGE_CLIENT_CLI_COMMAND_H_

#include <CLI/CLI.hpp>
#include <functional>

#include "client/cli/cli.h"
#include "client/cli/console.h"
#include "core/driver/result.h"

namespace nforge {

// What every subcommand works with.
struct Program {
  CLI::App& app;
  const Connect& connect;
  Console console;
  // Set by the subcommand that is chosen, and run once all flags are read.
  std::function<ExitCode()> action;

  // It has --json. `Flags` lives as long as the app, and `run` gets it.
  template <typename Flags>
  std::pair<CLI::App&, Flags&> AddCommand(const std::string& name, const std::string& help,
                                          ExitCode (*run)(Program&, Flags&)) {
    CLI::App& command = *app.add_subcommand(name, help);
    command.add_flag("--json", console.json, "Print the result, or the error, as JSON");
    const auto flags = std::make_shared<Flags>();
    command.callback(
        [this, flags, run] { action = [this, flags, run] { return run(*this, *flags); }; });
    return {command, *flags};
  }
};

// Each is in the file of its name.
void AddCompileCommand(Program& program);
void AddRunCommand(Program& program);
void AddInspectCommand(Program& program);
void AddDoctorCommand(Program& program);
void AddDiffCommand(Program& program);
void AddExplainMissCommand(Program& program);
// attach, jobs, cancel, evict and capabilities.
void AddServerCommands(Program& program);

}  // namespace nforge

#endif  // NFORGE_CLIENT_CLI_COMMAND_H_
