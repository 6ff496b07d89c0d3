#include <span>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/cli/command.h"
#include "client/cli/difference.h"
#include "client/cli/manifest_file.h"
#include "client/library/output.h"
#include "core/base/text.h"
#include "core/driver/compiler.h"
#include "core/driver/origins.h"
#include "host/documents/wording.h"

namespace nforge {
namespace {

namespace v1 = neutron::v1;

struct DiffFlags {
  std::array<std::string, 2> paths;
  bool verbose = false;
};

std::string Amount(uint64_t amount, bool in_bytes) {
  return in_bytes ? FormatBytes(amount) : FormatCount(amount);
}

std::string Change(uint64_t before, uint64_t after, bool in_bytes) {
  if (before == after) return "";
  return after > before ? "+" + Amount(after - before, in_bytes)
                        : "-" + Amount(before - after, in_bytes);
}

std::string Coverage(const v1::Report& report) {
  const v1::Totals& totals = report.totals();
  return totals.macs() > 0 ? FormatShare(totals.delegated_macs(), totals.macs()) : "-";
}

std::string DescribePartition(std::string_view mark, const v1::Partition* partition) {
  if (partition == nullptr) return "";
  return absl::StrCat("  ", mark, " ", Printable(partition->litert()), ": ",
                      Counted(partition->layers_size(), "layer"), ", ",
                      FormatCount(partition->macs()), " MACs, weights ",
                      FormatBytes(partition->weight_bytes()), ", scratch ",
                      FormatBytes(partition->scratch_bytes()), "\n");
}

std::string DescribeNode(const Difference::NodeCosts& node) {
  std::vector<std::string> changes;
  for (const auto& [label, figure] : {std::pair("weights", &Difference::Costs::weight_bytes),
                                      {"scratch", &Difference::Costs::scratch_bytes},
                                      {"MACs", &Difference::Costs::macs}}) {
    const std::string change =
        Change(node.before.*figure, node.after.*figure, figure != &Difference::Costs::macs);
    if (!change.empty()) changes.push_back(absl::StrCat(label, " ", change));
  }
  return absl::StrCat("  ", Printable(node.node), ": ", absl::StrJoin(changes, ", "), "\n");
}

std::string AsText(const Difference& difference, std::span<const v1::Report> sides, bool verbose) {
  if (difference.empty()) return "No difference in partitions, coverage or memory.\n";
  std::string text;
  const auto row = [&text](std::string_view label, std::string_view a, std::string_view b,
                           std::string_view change) {
    absl::StrAppendFormat(&text, "%-26s %11s %11s", label, a, b);
    absl::StrAppend(&text, change.empty() ? "" : absl::StrFormat(" %12s", change), "\n");
  };
  row("", "A", "B", "Change");
  row("Share of MACs on the NPU", Coverage(sides[0]), Coverage(sides[1]), "");
  for (const auto& [field, label, in_bytes, before, after] : difference.figures) {
    if (before != 0 || after != 0)
      row(label, Amount(before, in_bytes), Amount(after, in_bytes),
          Change(before, after, in_bytes));
  }
  const auto list = [&](std::string_view title, const auto& items, const auto& describe) {
    const size_t shown = verbose ? items.size() : std::min<size_t>(items.size(), 8);
    if (shown > 0) absl::StrAppend(&text, "\n", title, ":\n");
    for (size_t i = 0; i < shown; ++i) text += describe(items[i]);
    if (shown < items.size())
      absl::StrAppend(&text, "  ... and ", items.size() - shown, " more (--verbose lists them)\n");
  };
  list("Partitions", difference.partitions, [](const Difference::PartitionPair& pair) {
    return DescribePartition("-", pair.before) + DescribePartition("+", pair.after);
  });
  list("Now on the CPU", difference.onto_cpu, [](const v1::Fallback* fallback) {
    std::string lines = absl::StrCat("  ", Locate(fallback->node(), fallback->origin()), "\n");
    for (const v1::Reason& reason : fallback->reasons())
      absl::StrAppend(&lines, "    ", Printable(reason.message(), 1000), " [",
                      Printable(reason.code()), "]\n");
    return lines;
  });
  list("No longer on the CPU", difference.off_cpu, [](const v1::Fallback* fallback) {
    return absl::StrCat("  ", Locate(fallback->node(), fallback->origin()), "\n");
  });
  list("Nodes on the NPU, by name", difference.nodes, DescribeNode);
  return text;
}

void SetName(const v1::Partition* partition, google::protobuf::Value& out) {
  partition != nullptr ? out.set_string_value(partition->litert()) : out.set_null_value({});
}

void SetCosts(const Difference::Costs& costs, v1::DiffOutput::Costs& out) {
  out.set_macs(costs.macs);
  out.set_weight_bytes(costs.weight_bytes);
  out.set_scratch_bytes(costs.scratch_bytes);
}

std::string AsJson(const Difference& difference) {
  v1::DiffOutput output;
  output.set_changed(!difference.empty());
  for (const Difference::Figure& figure : difference.figures) {
    v1::DiffOutput::Figure& out = *(output.mutable_figures()->*figure.field)();
    out.set_a(figure.before);
    out.set_b(figure.after);
  }
  for (const auto& [before, after] : difference.partitions) {
    v1::DiffOutput::PartitionPair& out = *output.add_partitions();
    SetName(before, *out.mutable_a());
    SetName(after, *out.mutable_b());
  }
  for (const v1::Fallback* fallback : difference.onto_cpu) *output.add_onto_cpu() = *fallback;
  for (const v1::Fallback* fallback : difference.off_cpu) *output.add_off_cpu() = *fallback;
  for (const auto& [node, before, after] : difference.nodes) {
    v1::DiffOutput::NodeCosts& out = *output.add_nodes();
    out.set_node(node);
    SetCosts(before, *out.mutable_a());
    SetCosts(after, *out.mutable_b());
  }
  return ToJson(output);
}

ExitCode RunDiff(Program& program, DiffFlags& flags) {
  Console& console = program.console;
  std::vector<v1::Report> reports;
  for (const std::string& path : flags.paths) {
    ManifestOrModel side;
    if (const Failure failure = ReadManifestOrModel(path, side)) return console.Fail(failure, path);
    if (side.manifest) {
      reports.push_back(*std::move(side.manifest));
      continue;
    }
    absl::StatusOr<CompileResult> result = core::Compile(side.model, {});
    if (!result.ok()) return console.Fail(CompilerFailure(result.status(), false), path);
    if (side.model.graph) core::AttachOrigins(*side.model.graph, result->report);
    reports.push_back(std::move(result->report));
  }
  const Difference difference = Compare(reports[0], reports[1]);
  console.Print(console.json ? AsJson(difference) : AsText(difference, reports, flags.verbose));
  return ExitCode::kSuccess;
}

}  // namespace

void AddDiffCommand(Program& program) {
  auto [command, flags] = program.AddCommand(
      "diff", "Show what a change did to partitions, coverage and memory", RunDiff);
  command
      .add_option("A", flags.paths[0],
                  "An output folder, its manifest, or a model to compile with the defaults")
      ->required()
      ->type_name("");
  command.add_option("B", flags.paths[1], "The same, after the change")->required()->type_name("");
  command.add_flag("-v,--verbose", flags.verbose, "List every change");
}

}  // namespace nforge
