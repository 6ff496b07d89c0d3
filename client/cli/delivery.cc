#include "client/cli/delivery.h"

#include "absl/strings/str_cat.h"
#include "client/library/output.h"
#include "core/base/text.h"
#include "host/documents/summary.h"
#include "host/documents/wording.h"

namespace nforge {

void Delivery::AddFlags(CLI::App& command, Console& console) {
  command.add_option("-o,--out", out, "Folder for the results")->type_name("DIR");
  command.add_flag("--report", report, "Also write report.html, a page to explore the result");
  command.add_flag("-q,--quiet", console.quiet, "Print errors and warnings only");
  command.add_flag("-v,--verbose", verbose, "List every partition, fallback and derived range");
}

Failure Delivery::Write(const CompileResult& result, std::string_view name,
                        const std::string& folder, Console& console) const {
  if (const absl::Status written =
          WriteOutput(result, folder, std::bind_front(&Console::Warn, &console), sources);
      !written.ok())
    return {absl::IsInternal(written) ? ExitCode::kInternalError : ExitCode::kFileError, written};
  console.Print(console.json || console.quiet ? "" : Summarize(result, name, folder, verbose));
  if (!console.quiet) return {};
  for (const neutron::v1::Warning& warning : result.report.warnings()) {
    console.Warn(absl::StrCat(
        name, ": ", warning.node().empty() ? "" : Locate(warning.node(), warning.origin()) + ": ",
        warning.message(), " [", warning.code(), "]"));
  }
  return {};
}

neutron::v1::CommandOutput OutputOf(CompileResult result) {
  neutron::v1::CommandOutput output;
  output.mutable_cache()->set_key(result.report.cache_key().digest());
  output.mutable_cache()->set_hit(result.cache_hit);
  *output.mutable_manifest() = std::move(result.report);
  return output;
}

}  // namespace nforge
