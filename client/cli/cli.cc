#include "client/cli/cli.h"

#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <new>

#include "client/cli/command.h"
#include "client/cli/heap.h"
#include "core/driver/version.h"
#include "host/files/files.h"
#include "host/flags/engine_flags.h"

namespace nforge {
namespace {

// Inputs are mapped, and the kernel reports a page that is no longer in its file in this way.
void OnTruncatedInput(int /*signal*/) {
  constexpr std::string_view kMessage =
      "nforge: error: an input file was truncated while it was being read\n";
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, kMessage.data(), kMessage.size());
  _exit(static_cast<int>(ExitCode::kFileError));
}

// A script must not take a result for complete that it has not been given.
ExitCode CheckStandardOutput(ExitCode code) {
  if (std::fflush(stdout) == 0 && std::ferror(stdout) == 0) return code;
  std::fputs("nforge: error: cannot write to standard output\n", stderr);
  return code == ExitCode::kSuccess ? ExitCode::kFileError : code;
}

ExitCode Main(int argc, char** argv, const Connect& connect) {
  CLI::App app("Quantizes and compiles PyTorch, .tflite and ONNX models for NXP's Neutron NPU.",
               "nforge");
  app.set_version_flag("--version", FullVersion());
  app.require_subcommand(1);
  Program program = {app, connect};
  for (const auto add : {AddCompileCommand, AddRunCommand, AddInspectCommand, AddDiffCommand,
                         AddDoctorCommand, AddExplainMissCommand, AddServerCommands})
    add(program);
  host::ExpandHomeInPaths(app);
  try {
    app.parse(argc, argv);
    host::RefuseSwallowedFlags(app, std::span(argv, argc));
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? ExitCode::kSuccess : ExitCode::kUsage;
  }
  // A file-size limit then fails the write, as a full disk does.
  std::signal(SIGXFSZ, SIG_IGN);
  std::signal(SIGBUS, OnTruncatedInput);
  try {
    return program.action();
  } catch (const std::bad_alloc&) {
    return program.console.Fail(OutOfMemory());
  }
}

}  // namespace

int RunCli(int argc, char** argv, const Connect& connect) try {
  host::OccupyStandardStreams();
  UseHugePages();
  // Without TZ, converting each zip entry's date would look at /etc/localtime again.
  setenv("TZ", "UTC0", /*overwrite=*/0);
  return static_cast<int>(CheckStandardOutput(Main(argc, argv, connect)));
} catch (const std::exception& error) {
  std::fflush(stdout);
  std::fprintf(stderr, "nforge: internal error: %s\n", error.what());
  return static_cast<int>(ExitCode::kInternalError);
}

}  // namespace nforge
