#include <filesystem>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/cli/command.h"
#include "client/cli/model_file.h"
#include "client/cli/option_flags.h"
#include "client/cli/samples_file.h"
#include "client/library/output.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "core/driver/run_model.h"
#include "host/files/files.h"
#include "host/flags/engine_flags.h"

namespace nforge {
namespace {

struct RunFlags {
  std::string model, samples, out;
  int threads = 1;
  neutron::v1::CompileOptions options;
};

absl::Status WriteOutputs(const std::filesystem::path& path, const SharedBytes& file,
                          const host::SourceFiles& sources) {
  NFORGE_RETURN_IF_ERROR(CheckIsNoSource(path, sources));
  if (path.has_parent_path()) NFORGE_RETURN_IF_ERROR(host::CreateFolders(path.parent_path()));
  return host::ReplaceFile(path, file.view());
}

ExitCode RunRun(Program& program, RunFlags& flags) {
  Console& console = program.console;
  host::SourceFiles sources;
  sources.Add(flags.model == "-" ? "/dev/stdin" : flags.model);
  SharedBytes file, samples;
  if (const Failure failure = ReadModelFile(flags.model, file, &sources))
    return console.Fail(failure, flags.model);
  if (const Failure failure = ReadSamplesFile(flags.samples, sources, samples))
    return console.Fail(failure);
  if (const absl::Status status = CheckIsNoSource(flags.out, sources); !status.ok())
    return console.Fail({ExitCode::kFileError, status});
  const absl::StatusOr<core::Model> model = core::ReadModel(file);
  if (!model.ok()) return console.Fail({ExitCode::kBadGraph, model.status()}, flags.model);
  const absl::StatusOr<core::ModelOutputs> outputs =
      core::RunModel(*model, flags.options, samples, flags.samples,
                     {.threads = flags.threads,
                      .progress = [&console](std::string_view text) { console.Progress(text); }});
  if (!outputs.ok())
    return console.Fail(
        {absl::IsInternal(outputs.status()) ? ExitCode::kInternalError : ExitCode::kBadGraph,
         outputs.status()},
        flags.model);
  if (const absl::Status status = WriteOutputs(flags.out, outputs->file, sources); !status.ok())
    return console.Fail({ExitCode::kFileError, status});
  neutron::v1::RunOutput described;
  described.set_samples(outputs->samples);
  described.mutable_arrays()->Add(outputs->names.begin(), outputs->names.end());
  if (console.json) {
    console.Print(ToJson(described));
  } else if (!console.quiet) {
    console.Print(absl::StrCat("Ran ", Counted(outputs->samples, "sample"), ", and wrote ",
                               Printable(absl::StrJoin(outputs->names, ", "), 1000), " to ",
                               Printable(flags.out, 1000), "\n"));
  }
  return ExitCode::kSuccess;
}

}  // namespace

void AddRunCommand(Program& program) {
  auto [command, flags] = program.AddCommand(
      "run", "Run a model on samples, in this process, and save its outputs", RunRun);
  command
      .add_option("MODEL", flags.model,
                  "A source model, float or quantized, or a written model.tflite")
      ->required()
      ->type_name("");
  command.add_option("--samples", flags.samples, "An .npz or .npy file, or a folder of them")
      ->required()
      ->type_name("FILE");
  command
      .add_option("-o,--out", flags.out, "The .npz file to write, with an array for each output")
      ->required()
      ->type_name("FILE");
  command.add_flag("-q,--quiet", program.console.quiet, "Print errors only");
  AddPortFlags(command, flags.options);
  host::AddThreadsFlag(command, flags.threads);
}

}  // namespace nforge
