#include <set>

#include "absl/strings/str_cat.h"
#include "client/cli/backend.h"
#include "client/cli/forms.h"
#include "client/library/output.h"
#include "core/backend/neutron/conversion.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "core/inspect/inspect.h"
#include "core/target/target.h"

namespace nforge {
namespace {

namespace v1 = neutron::v1;

struct DoctorFlags {
  Backend backend;
  std::string target;
  bool forms = false;
  std::string out;
};

// Each check compiles the tiny graph afresh, and says in a few words what came of it.
class Doctor {
 public:
  Doctor(Compiler& compiler, const std::string& version, const std::string& target)
      : compiler_(compiler), target_(target) {
    options_.mutable_converter()->set_version(version);
    options_.mutable_converter()->set_no_recovery(true);
    call_.job.set_cache(v1::CACHE_POLICY_SKIP);
  }

  absl::StatusOr<std::string> CheckProgram() {
    v1::CompileOptions options = options_;
    options.set_program(v1::PROGRAM_KIND_DEPLOYABLE);
    NFORGE_ASSIGN_OR_RETURN(const CompileResult result,
                            compiler_.Compile(core::ProbeGraph(), options, call_));
    if (!result.report.warnings().empty())
      return absl::AbortedError(result.report.warnings(0).message());
    const auto pte =
        std::ranges::find(result.artifacts, result.report.program().pte(), &Artifact::name);
    NFORGE_ASSIGN_OR_RETURN(const v1::Inspection inspection,
                            core::Inspect(pte != result.artifacts.end() ? pte->data.view() : ""));
    if (inspection.regions_size() != 1 || !inspection.regions(0).has_microcode())
      return absl::AbortedError("the .pte holds no microcode");
    return absl::StrCat("a .pte with a payload of ", inspection.regions(0).bytes(),
                        " bytes, version ", inspection.regions(0).microcode().payload_version());
  }

  // As a .tflite, which any target can take.
  absl::StatusOr<std::string> CheckModel(const std::string& feature) {
    NFORGE_ASSIGN_OR_RETURN(const CompileResult first, ConvertModel(feature));
    if (feature != "deterministic")
      return absl::StrCat(first.artifacts[0].data.size(), " bytes for ", first.report.target());
    NFORGE_ASSIGN_OR_RETURN(const CompileResult second, ConvertModel(feature));
    if (first.artifacts[0].data.view() != second.artifacts[0].data.view())
      return absl::AbortedError("two runs gave different bytes");
    return "two runs gave the same bytes";
  }

 private:
  absl::StatusOr<CompileResult> ConvertModel(const std::string& feature) {
    v1::CompileOptions plain;
    plain.mutable_converter()->set_skip(true);
    NFORGE_ASSIGN_OR_RETURN(const CompileResult tiny,
                            compiler_.Compile(core::ProbeGraph(), plain, call_));
    v1::CompileOptions options = options_;
    options.set_target(target_);
    options.set_rewrites(v1::REWRITES_NONE);
    if (const auto* field = v1::ConverterOptions::descriptor()->FindFieldByName(feature);
        field != nullptr && field->type() == field->TYPE_BOOL)
      v1::ConverterOptions::GetReflection()->SetBool(options.mutable_converter(), field, true);
    NFORGE_ASSIGN_OR_RETURN(CompileResult result,
                            compiler_.Compile(tiny.artifacts.at(0).data.view(), options, call_));
    if (result.artifacts.empty()) return absl::InternalError("the result has no model");
    return result;
  }

  Compiler& compiler_;
  const std::string target_;
  v1::CompileOptions options_;
  CallOptions call_;
};

ExitCode RunDoctor(Program& program, DoctorFlags& flags) {
  Console& console = program.console;
  if (const Failure failure = flags.backend.Open(program)) return console.Fail(failure);
  if (flags.forms) return CheckForms(flags.backend.compiler(), flags.target, flags.out, console);
  const absl::StatusOr<v1::GetCapabilitiesResponse> capabilities =
      flags.backend.compiler().GetCapabilities();
  if (!capabilities.ok()) return console.Fail(CompilerFailure(capabilities.status(), true));
  if (capabilities->converters().empty())
    return console.Fail(
        {ExitCode::kRequirementNotMet,
         absl::FailedPreconditionError(
             "there is no converter to check. Name one with --converter, here or on the daemon")});

  bool healthy = true;
  v1::DoctorOutput output;
  std::set<std::pair<std::string, std::string>> checked;
  for (const v1::ConverterInfo& converter : capabilities->converters()) {
    const std::string version = Printable(converter.version());
    if (!console.json)
      console.Print(absl::StrCat("Converter ", version, " (", Printable(converter.route()), ")\n"));
    const auto check = [&](const std::string& name,
                           const std::function<absl::StatusOr<std::string>()>& run) {
      // A request takes the Python of a version wherever it can, so the program has only the rest.
      if (!checked.emplace(version, name).second) return;
      console.Progress(name);
      const absl::StatusOr<std::string> outcome = run();
      healthy &= outcome.ok();
      const std::string detail =
          Printable(outcome.ok() ? *outcome : outcome.status().message(), 2000);
      v1::DoctorOutput::Check& row = *output.add_checks();
      row.set_converter(version);
      row.set_check(name);
      row.set_ok(outcome.ok());
      row.set_detail(detail);
      console.Print(console.json ? ""
                                 : absl::StrCat(outcome.ok() ? "  ok      " : "  FAILED  ",
                                                Printable(name), ": ", detail, "\n"));
    };
    Doctor doctor(flags.backend.compiler(), converter.version(), flags.target);
    if (const core::Target* target = core::FindTarget(flags.target);
        flags.target.empty() || (target != nullptr && target->runs_executorch))
      check("graph", [&] { return doctor.CheckProgram(); });
    check("tflite", [&] { return doctor.CheckModel(""); });
    for (const std::string& feature : converter.features())
      check(feature, [&] { return doctor.CheckModel(feature); });
  }
  if (console.json) {
    output.set_ok(healthy);
    console.Print(ToJson(output));
  } else if (healthy) {
    console.Print(
        "All checks passed. They show that the converter runs and that its output is well-formed, "
        "not what a board computes.\n");
  }
  return healthy ? ExitCode::kSuccess : ExitCode::kConverterFailed;
}

}  // namespace

void AddDoctorCommand(Program& program) {
  auto [command, flags] =
      program.AddCommand("doctor", "Check each installed converter with a tiny model", RunDoctor);
  command
      .add_option(
          "--target", flags.target,
          absl::StrCat("The chip to convert for (default: ", core::DefaultTarget().name, ")"))
      ->type_name("NAME");
  CLI::Option* forms =
      command.add_flag("--forms", flags.forms,
                       "Convert a tiny model for each form of operator, for a run on the board");
  forms->needs(command.add_option("--out", flags.out, "The folder for --forms")
                   ->type_name("DIR")
                   ->needs(forms));
  flags.backend.AddFlags(command);
}

}  // namespace nforge
