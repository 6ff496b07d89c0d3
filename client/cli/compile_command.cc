#include <algorithm>
#include <atomic>
#include <filesystem>
#include <new>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/cli/backend.h"
#include "client/cli/delivery.h"
#include "client/cli/model_file.h"
#include "client/cli/option_flags.h"
#include "client/cli/pass_dumps.h"
#include "client/cli/samples_file.h"
#include "client/library/output.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "core/base/threads.h"
#include "core/driver/options.h"
#include "host/documents/summary.h"
#include "host/files/files.h"
#include "host/flags/engine_flags.h"
#include "host/report/report_page.h"

namespace nforge {
namespace {

namespace fs = std::filesystem;

// It fits a terminal of 24 lines and 80 columns.
constexpr std::string_view kShortHelp =
    R"(Compiles a trained model for the Neutron NPU, and quantizes it if it is float.

  nforge compile FILE... --out DIR [FLAGS]

  FILE                A PyTorch export (.pt2), a .tflite or an ONNX model
  -o, --out DIR       Folder for the results
  --calibration FILE  Quantize on these samples: .npz, .npy, or a folder of them
  --validation FILE   Measure the accuracy on these
  --min-snr DB        Leave layers in float until each output is this accurate
  --target NAME       The chip (default: imxrt700; see 'nforge capabilities')
  --input-shape N=S   Fix an ONNX input's open sizes, as in image=1x3x96x96
  --quantized-io      Take and return 8-bit tensors instead of floats
  --max-sram SIZE     Run layers in strips until the NPU's scratch fits, or fail
  --emit FORMS        Also write tflite, pte, preview-pte or c-header
  --converter PATH    NXP's converter, which writes the microcode for a board
  --report            Also write report.html, a page to explore the result
  --server ADDR       Compile on a daemon (default: $NFORGE_SERVER)

--help-all lists every flag, in groups: Compiler, Accuracy, Conversion, Budgets,
Job, Daemon and In this process.
)";

struct CompileFlags {
  std::vector<std::string> files;
  int jobs = 0;
  std::string dump_folder;
  std::string calibration, validation;
  Delivery delivery;
  Backend backend;
  neutron::v1::CompileOptions options;
  neutron::v1::JobOptions job;
};

struct Outcome {
  Failure failure;
  neutron::v1::CommandOutput output;
  bool lacked_memory = false;
};

// Each of several files gets a folder with its stem, or if those repeat, with its own folder's name
// before that. Empty if they still do.
std::vector<std::string> OutputFolders(const CompileFlags& flags) {
  if (flags.files.size() == 1) return {flags.delivery.out};
  for (const bool with_parent : {false, true}) {
    std::vector<std::string> folders;
    for (const fs::path file : flags.files) {
      std::error_code ignored;
      const std::string parent =
          fs::absolute(file, ignored).lexically_normal().parent_path().filename();
      std::string name =
          with_parent ? absl::StrCat(parent, "-", file.stem().native()) : file.stem().native();
      // The stem of "...pt2" would lead out of the folder.
      if (name.find_first_not_of('.') == std::string::npos) name.insert(0, "_");
      folders.push_back(fs::path(flags.delivery.out) / name);
    }
    if (std::set(folders.begin(), folders.end()).size() == folders.size()) return folders;
  }
  return {};
}

// A build that misses a budget needs the picture and the plans most. An error carries neither, so
// the model is compiled again.
void ReportMissedBudget(CompileFlags& flags, const SharedBytes& file, const core::Model& model,
                        std::string_view name, const fs::path& folder, const Failure& failure,
                        CallOptions call, Console& console) {
  const neutron::v1::CompileOptions unlimited = core::WithoutBudgets(flags.options);
  if (!absl::IsFailedPrecondition(failure.status) ||
      unlimited.ByteSizeLong() == flags.options.ByteSizeLong())
    return;
  neutron::v1::CompileOptions lenient = flags.options;
  lenient.set_report_missed_budgets(true);
  call.explains_failure = true;
  CompileResult result;
  // The first fails if the converter refuses the strips.
  if (flags.backend.Compile(file.view(), lenient, call, console, result) &&
      flags.backend.Compile(file.view(), unlimited, call, console, result))
    return;
  if (!console.json) console.Print(DescribeMemoryPlans(result.report));
  if (!flags.delivery.report) return;
  const absl::Status written = [&]() -> absl::Status {
    const std::string page =
        WriteReportPage(model, result, name, flags.options, failure.status.message());
    NFORGE_RETURN_IF_ERROR(CheckIsNoSource(folder / kReportName, flags.delivery.sources));
    NFORGE_RETURN_IF_ERROR(host::CreateFolders(folder));
    // Without the lock, another writer would take the temporary file for an abandoned one.
    const host::FileLock lock(folder, /*wait=*/false);
    return host::ReplaceFile(folder / kReportName, page);
  }();
  console.Warn(written.ok()
                   ? absl::StrCat("only ", Quoted((folder / kReportName).native()), " was written")
                   : std::string(written.message()));
}

Outcome CompileFile(CompileFlags& flags, const std::string& path, const std::string& folder,
                    const CallOptions& call, Console& console) try {
  SharedBytes file;
  if (Failure failure = ReadModelFile(path, file, &flags.delivery.sources)) return {failure};
  // A daemon judges the options itself, since it may know more targets.
  if (const absl::Status valid =
          core::NormalizeOptions(flags.options, core::StaysFile(file.view())).status();
      !valid.ok() && flags.backend.remote() == nullptr)
    return {{ExitCode::kUsage, valid}};
  if (flags.job.detach()) {
    const absl::StatusOr<std::string> id =
        flags.backend.remote()->Detach(file.view(), flags.options, call);
    if (!id.ok()) return {CompilerFailure(id.status(), true)};
    console.Print(
        console.json
            ? ""
            : absl::StrCat(*id, flags.files.size() > 1 ? " " + Printable(path, 1000) : "", "\n"));
    Outcome queued;
    queued.output.set_job(*id);
    return queued;
  }
  // For the page. After the compile, reading it would add to the memory that the result takes.
  const absl::StatusOr<core::Model> model =
      flags.delivery.report ? core::ReadModel(file) : core::Model();
  if (!model.ok()) return {{ExitCode::kBadGraph, model.status()}};
  CompileResult result;
  const std::string name = fs::path(path).filename();
  if (Failure failure = flags.backend.Compile(file.view(), flags.options, call, console, result)) {
    if (flags.delivery.report || flags.options.explain_memory())
      ReportMissedBudget(flags, file, *model, name, folder, failure, call, console);
    return {failure};
  }
  if (flags.delivery.report)
    result.artifacts.push_back(
        {std::string(kReportName),
         SharedBytes(WriteReportPage(*model, result, name, flags.options, ""))});
  const Failure failure = flags.delivery.Write(result, name, folder, console);
  return {failure, console.json ? OutputOf(std::move(result)) : neutron::v1::CommandOutput()};
} catch (const std::bad_alloc&) {
  return {.failure = OutOfMemory(), .lacked_memory = true};
}

std::string AsJson(std::span<Outcome> outcomes, const CompileFlags& flags,
                   std::span<const std::string> folders) {
  if (outcomes.size() == 1) return ToJson(outcomes[0].output);
  std::vector<std::string> items;
  for (size_t i = 0; i < outcomes.size(); ++i) {
    outcomes[i].output.set_file(AsUtf8(flags.files[i]));
    outcomes[i].output.set_out(AsUtf8(folders[i]));
    items.push_back(ToJson(outcomes[i].output));
  }
  // A message cannot be a bare list.
  return absl::StrCat("[", absl::StrJoin(items, ","), "]\n");
}

Failure AddSamples(CompileFlags& flags, CallOptions& call) {
  for (const auto& [path, option] :
       {std::pair(flags.calibration, &neutron::v1::CompileOptions::mutable_calibration),
        {flags.validation, &neutron::v1::CompileOptions::mutable_validation}}) {
    if (path.empty()) continue;
    SharedBytes bytes;
    if (Failure failure = ReadSamplesFile(path, flags.delivery.sources, bytes)) return failure;
    AttachSamples(std::move(bytes), path, *(flags.options.*option)(), call);
  }
  return {};
}

ExitCode RunCompile(Program& program, CompileFlags& flags) {
  Console& console = program.console;
  const auto usage = [&console](std::string_view message) {
    return console.Fail({ExitCode::kUsage, absl::InvalidArgumentError(message)});
  };
  if (flags.delivery.out.empty() != flags.job.detach())
    return usage(flags.job.detach() ? "--detach writes nothing; give --out to 'nforge attach'"
                                    : "--out is required");
  if (flags.delivery.report && flags.job.detach())
    return usage("--detach writes nothing; give --report to 'nforge attach'");
  const std::vector<std::string> folders = OutputFolders(flags);
  if (folders.empty())
    return usage(
        "two of the files would share an output folder, which is named after a file's stem and "
        "folder");
  PassDumps dumps(flags.dump_folder);
  if (!flags.dump_folder.empty()) {
    if (flags.files.size() > 1) return usage("--dump-passes takes one model");
    if (const absl::Status status = dumps.Create(); !status.ok())
      return console.Fail({ExitCode::kFileError, status});
    flags.job.set_cache(neutron::v1::CACHE_POLICY_SKIP);
    flags.backend.DumpPasses(std::bind_front(&PassDumps::Write, &dumps));
  }
  if (const Failure failure = flags.backend.Open(program)) return console.Fail(failure);
  CallOptions shared_call = {flags.job};
  if (const Failure failure = AddSamples(flags, shared_call)) return console.Fail(failure);
  if (flags.job.detach() && flags.backend.remote() == nullptr)
    return usage("--detach needs a daemon");

  // All of them first, since one model's result may land where another is yet to be read.
  for (const std::string& path : flags.files)
    flags.delivery.sources.Add(path == "-" ? "/dev/stdin" : path);
  const size_t count = flags.files.size();
  std::vector<Outcome> outcomes(count);
  std::atomic<size_t> next = 0, done = 0;
  // Most of a remote compile is waiting.
  const size_t threads = std::min<size_t>(
      count, flags.jobs > 0 ? flags.jobs
                            : (flags.backend.remote() != nullptr ? 4 : 1) * host::UsableCores());
  // False if it should be tried again, with no other file beside it.
  const auto compile = [&](size_t i, bool is_alone) {
    const std::string& path = flags.files[i];
    const std::string name = fs::path(path).filename();
    const auto show = [&](std::string_view stage) {
      console.Progress(absl::StrCat(
          count > 1 ? absl::StrCat("[", done.load(), "/", count, "] ") : "", name, ": ", stage));
    };
    CallOptions call = shared_call;
    call.on_progress = show;
    // Many models' files have the same name, and differ in their folder.
    call.name = fs::path(path).parent_path().filename() / name;
    Outcome& outcome = outcomes[i] = CompileFile(flags, path, folders[i], call, console);
    // A pipe cannot be read twice.
    if (std::error_code ignored;
        outcome.lacked_memory && !is_alone && path != "-" && fs::is_regular_file(path, ignored))
      return false;
    ++done;
    if (!outcome.failure) return true;
    console.Error(outcome.failure,
                  count > 1 || outcome.failure.code == ExitCode::kBadGraph ? path : "");
    outcome.output = OutputOf(outcome.failure);
    return true;
  };
  std::vector<std::atomic<bool>> has_ended(count);
  OnThreads(static_cast<int>(threads), [&](int) {
    try {
      for (size_t i = next++; i < count; i = next++) has_ended[i] = compile(i, threads == 1);
    } catch (const std::bad_alloc&) {
      // Not even its error had room. The loop below takes over.
      return;
    }
  });
  for (size_t i = 0; i < count; ++i) {
    if (!has_ended[i]) compile(i, /*is_alone=*/true);
  }
  if (!dumps.status().ok()) return console.Fail({ExitCode::kFileError, dumps.status()});

  if (console.json) console.Print(AsJson(outcomes, flags, folders));
  const auto failed = std::ranges::find_if(
      outcomes, [](const Outcome& outcome) { return static_cast<bool>(outcome.failure); });
  return failed == outcomes.end() ? ExitCode::kSuccess : failed->failure.code;
}

}  // namespace

void AddCompileCommand(Program& program) {
  auto [command, flags] = program.AddCommand(
      "compile",
      "Compile models into partitions, a manifest and, on request, a .pte or a whole .tflite",
      RunCompile);
  command
      .add_option("FILE", flags.files,
                  "A .pt2 export, a .tflite, an ONNX model or a graph proto; - for standard input")
      ->required()
      ->type_name("");
  command.set_help_all_flag("--help-all", "List every flag");
  command.formatter_fn([](const CLI::App* app, const std::string& name, CLI::AppFormatMode mode) {
    return mode == CLI::AppFormatMode::All
               ? CLI::Formatter().make_help(app, name, CLI::AppFormatMode::Normal)
               : std::string(kShortHelp);
  });
  flags.delivery.AddFlags(command, program.console);
  command.add_option("-j,--jobs", flags.jobs, "Files compiled at once")
      ->check(CLI::Range(1, 1024).description(""))
      ->type_name("N");
  flags.backend.AddFlags(command);
  flags.backend.AddFallbackFlag(command);
  command
      .add_option("--dump-passes", flags.dump_folder, "Write what each pass makes into this folder")
      ->type_name("DIR")
      ->excludes("--server");
  command.option_defaults()->group("Accuracy");
  // An empty path would skip the work without a word.
  const auto has_path = [](const std::string& path) {
    return std::string(path.empty() ? "the path is empty" : "");
  };
  command
      .add_option(
          "--calibration", flags.calibration,
          "Quantize a float model on these samples: an .npz or .npy file, or a folder of them")
      ->check(has_path)
      ->type_name("FILE");
  command
      .add_option("--validation", flags.validation,
                  "Run the result beside the source on these samples")
      ->check(has_path)
      ->type_name("FILE");
  AddCompilerFlags(command, flags.options);
  AddJobFlags(command, flags.job);
}

}  // namespace nforge
