#include <map>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/cli/command.h"
#include "client/library/output.h"
#include "core/base/text.h"
#include "core/inspect/inspect.h"
#include "host/documents/summary.h"

namespace nforge {
namespace {

namespace v1 = neutron::v1;

struct InspectFlags {
  std::string file;
};

template <typename Owner>
std::string DescribePorts(const Owner& owner, std::string_view indent) {
  std::string text;
  for (const auto* ports : {&owner.inputs(), &owner.outputs()}) {
    for (const v1::InspectedPort& port : *ports) {
      std::vector<std::string> facts;
      if (!port.name().empty()) facts.push_back(port.name());
      if (port.has_argument()) facts.push_back(absl::StrCat("argument ", port.argument()));
      if (!port.data_type().empty())
        facts.push_back(
            absl::StrCat(port.data_type(), "[", absl::StrJoin(port.shape(), ", "), "]"));
      if (port.has_quantization())
        facts.push_back(absl::StrFormat("scale %.9g, zero point %d", port.quantization().scale(),
                                        port.quantization().zero_point()));
      if (port.channels_last()) facts.emplace_back("channels-last");
      absl::StrAppend(&text, indent, ports == &owner.inputs() ? "Input:  " : "Output: ",
                      absl::StrJoin(facts, ", "), "\n");
    }
  }
  return text;
}

std::string Describe(const v1::Inspection& file) {
  std::string text = absl::StrCat(file.kind(), ", ", file.bytes(), " bytes\n");
  if (std::ranges::any_of(file.regions(), &v1::InspectedRegion::has_microcode)) {
    const auto recorded = [](const std::string& fact) {
      return fact.empty() ? "not recorded in this file" : fact;
    };
    absl::StrAppend(&text, "Converter: ", recorded(file.converter_version()),
                    "\nTarget: ", recorded(file.target()), "\n");
  } else {
    absl::StrAppend(&text, "No microcode\n");
  }
  absl::StrAppend(&text, DescribePorts(file, ""));
  if (file.planned_bytes() > 0)
    absl::StrAppend(&text, "Planned memory: ", FormatBytes(file.planned_bytes()), "\n");
  for (const v1::InspectedRegion& region : file.regions()) {
    absl::StrAppend(&text, "\n", region.backend(), ", ", region.bytes(), " bytes");
    if (region.has_microcode())
      absl::StrAppend(&text, ", payload version ", region.microcode().payload_version(), "\n  ",
                      DescribeMicrocode(region.microcode()));
    absl::StrAppend(&text, "\n", DescribePorts(region, "  "));
  }
  std::map<std::string, int> counts;
  for (const std::string& op : file.operators()) ++counts[op];
  if (!counts.empty())
    absl::StrAppend(&text, file.regions().empty() ? "\nOperators:\n" : "\nOn the CPU:\n");
  for (const auto& [op, count] : counts)
    absl::StrAppend(&text, "  ", op, count > 1 ? absl::StrCat(" x ", count) : "", "\n");
  return text;
}

ExitCode RunInspect(Program& program, InspectFlags& flags) {
  Console& console = program.console;
  SharedBytes file;
  if (const Failure failure = ReadInput(flags.file, file)) return console.Fail(failure);
  const absl::StatusOr<v1::Inspection> inspection = core::Inspect(file.view());
  if (!inspection.ok()) return console.Fail({ExitCode::kBadGraph, inspection.status()}, flags.file);
  console.Print(console.json
                    ? ToJson(*inspection)
                    : absl::StrCat(Printable(flags.file, 1000), ": ", Describe(*inspection)));
  return ExitCode::kSuccess;
}

}  // namespace

void AddInspectCommand(Program& program) {
  auto [command, flags] =
      program.AddCommand("inspect", "Describe a model, a payload or a .pte", RunInspect);
  command.add_option("FILE", flags.file, "- for standard input")->required()->type_name("");
}

}  // namespace nforge
