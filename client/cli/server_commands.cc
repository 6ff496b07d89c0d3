#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/cli/backend.h"
#include "client/cli/delivery.h"
#include "client/library/output.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "host/engine/job_stage.h"

namespace nforge {
namespace {

namespace v1 = neutron::v1;

struct ServerFlags {
  Backend backend;
  // A job's id or a cache key.
  std::string subject;
  std::string owner;
  Delivery delivery;
};

// Runs a call that returns what to print.
template <absl::StatusOr<std::string> (*kCall)(ServerFlags&, bool json)>
ExitCode Ask(Program& program, ServerFlags& flags) {
  if (const Failure failure = flags.backend.Open(program)) return program.console.Fail(failure);
  const absl::StatusOr<std::string> text = kCall(flags, program.console.json);
  if (!text.ok()) return program.console.Fail(CompilerFailure(text.status(), true));
  program.console.Print(*text);
  return ExitCode::kSuccess;
}

absl::StatusOr<std::string> Jobs(ServerFlags& flags, bool json) {
  NFORGE_ASSIGN_OR_RETURN(const v1::ListJobsResponse list, flags.backend.remote()->ListJobs());
  if (json) return ToJson(list);
  constexpr std::string_view kRow = "%-16s  %-18s %8s %8s  %-19s  %s\n";
  std::string text =
      absl::StrFormat(kRow, "Job", "State", "Seconds", "Priority", "Started (UTC)", "Name");
  for (const v1::Job& job : list.jobs()) {
    const std::string state = job.code().empty() ? host::Name(job.stage()) : Printable(job.code());
    absl::StrAppendFormat(
        &text, kRow, Printable(job.id()), state, absl::StrFormat("%.1f", job.seconds()),
        absl::StrCat(job.priority()), job.start_unix_ms() > 0 ? FormatUtc(job.start_unix_ms()) : "",
        Printable(job.name()) + (job.progress().empty() ? "" : ": ") + Printable(job.progress()));
  }
  return text;
}

absl::StatusOr<std::string> Cancel(ServerFlags& flags, bool json) {
  NFORGE_RETURN_IF_ERROR(flags.backend.remote()->CancelJob(flags.subject));
  return json ? ToJson(v1::CancelJobResponse()) : "Cancelled.\n";
}

absl::StatusOr<std::string> Evict(ServerFlags& flags, bool json) {
  v1::EvictRequest request;
  request.set_key(Printable(flags.subject));
  request.set_tenant(Printable(flags.owner, 4096));
  NFORGE_ASSIGN_OR_RETURN(const bool found, flags.backend.remote()->Evict(request));
  if (!found) return absl::NotFoundError("the tenant has no result with that key");
  return json ? ToJson(v1::CommandOutput()) : "Evicted.\n";
}

absl::StatusOr<std::string> Capabilities(ServerFlags& flags, bool json) {
  NFORGE_ASSIGN_OR_RETURN(const v1::GetCapabilitiesResponse all,
                          flags.backend.compiler().GetCapabilities());
  if (json) return ToJson(all);
  std::vector<std::string> lines = {"Version: " + all.version(),
                                    "Targets: " + absl::StrJoin(all.targets(), ", ")};
  if (all.converters().empty())
    lines.emplace_back("No converter: results are LiteRT models, without microcode");
  for (const v1::ConverterInfo& converter : all.converters()) {
    lines.push_back(absl::StrCat("Converter ", converter.version(), " (", converter.route(),
                                 "): ", absl::StrJoin(converter.features(), ", ")));
    if (!converter.targets().empty())
      lines.push_back("  for .tflite models: " + absl::StrJoin(converter.targets(), ", "));
  }
  const v1::Limits& limits = all.limits();
  lines.push_back(absl::StrCat("A model: ", limits.nodes(), " nodes, ",
                               FormatBytes(limits.weight_bytes()), " of weights"));
  if (!all.tenant().empty()) {
    lines.push_back(absl::StrCat("In flight: ", limits.queue(), " compiles, ",
                                 FormatBytes(limits.bytes_in_flight()), ", each for ",
                                 limits.job_seconds(), " s"));
    lines.push_back(
        absl::StrCat("Tenant: ", all.tenant(), all.administrator() ? ", an administrator" : ""));
  }
  std::string text;
  for (const std::string& line : lines) absl::StrAppend(&text, Printable(line, 1000), "\n");
  return text;
}

ExitCode Attach(Program& program, ServerFlags& flags) {
  Console& console = program.console;
  if (const Failure failure = flags.backend.Open(program)) return console.Fail(failure);
  CallOptions call = {.on_progress = std::bind_front(&Console::Progress, &console)};
  call.job.set_report_page(flags.delivery.report);
  const absl::StatusOr<CompileResult> result = flags.backend.remote()->Attach(flags.subject, call);
  if (!result.ok()) return console.Fail(CompilerFailure(result.status(), true));
  if (const Failure failure =
          flags.delivery.Write(*result, flags.subject, flags.delivery.out, console))
    return console.Fail(failure);
  if (console.json) console.Print(ToJson(OutputOf(*result)));
  return ExitCode::kSuccess;
}

}  // namespace

void AddServerCommands(Program& program) {
  auto [capabilities, capabilities_flags] = program.AddCommand(
      "capabilities", "Show versions, targets, converters and limits", Ask<Capabilities>);
  capabilities_flags.backend.AddFlags(capabilities);

  auto [jobs, jobs_flags] =
      program.AddCommand("jobs", "List your tenant's jobs on a daemon", Ask<Jobs>);
  jobs_flags.backend.AddServerFlags(jobs);

  auto [attach, attach_flags] =
      program.AddCommand("attach", "Wait for a job, and write its result", Attach);
  attach.add_option("JOB", attach_flags.subject, "Its id")->required()->type_name("");
  attach_flags.delivery.AddFlags(attach, program.console);
  attach.get_option("--out")->required();
  attach_flags.backend.AddServerFlags(attach);

  auto [cancel, cancel_flags] = program.AddCommand("cancel", "Cancel a job", Ask<Cancel>);
  cancel.add_option("JOB", cancel_flags.subject, "Its id")->required()->type_name("");
  cancel_flags.backend.AddServerFlags(cancel);

  auto [evict, evict_flags] = program.AddCommand(
      "evict", "Remove a result from a daemon's cache, as an administrator", Ask<Evict>);
  evict.add_option("KEY", evict_flags.subject, "The digest of a manifest's cache_key")
      ->required()
      ->type_name("");
  evict
      .add_option("--owner", evict_flags.owner, "The tenant whose result it is (default: your own)")
      ->type_name("TENANT");
  evict_flags.backend.AddServerFlags(evict);
}

}  // namespace nforge
