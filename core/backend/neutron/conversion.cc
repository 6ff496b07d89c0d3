#include "core/backend/neutron/conversion.h"

#include <algorithm>
#include <bit>
#include <optional>
#include <set>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "core/backend/neutron/payload.h"
#include "core/backend/neutron/probe_graph.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "core/target/target.h"

namespace nforge::core {
namespace {

using litert::ModelView;

// The converter may reorder them, and the report gives the new order.
absl::Status CheckSamePorts(const ModelView& original, const ModelView& converted) {
  const auto kinds = [](const ModelView& model, const std::vector<int>& ports) {
    std::multiset<std::string> described;
    for (const int id : ports) {
      const ModelView::Tensor& tensor = model.tensors[id];
      const auto shape = std::span(tensor.shape).first(std::min<size_t>(tensor.shape.size(), 16));
      described.insert(absl::StrCat(tensor.type, " ", absl::StrJoin(shape, ","), " ",
                                    std::bit_cast<uint32_t>(tensor.scale), " ", tensor.zero_point));
    }
    return described;
  };
  if (kinds(original, original.inputs) == kinds(converted, converted.inputs) &&
      kinds(original, original.outputs) == kinds(converted, converted.outputs))
    return absl::OkStatus();
  return absl::InvalidArgumentError("its inputs and outputs are not those of the model");
}

// Returns what is left undone, or nothing.
absl::StatusOr<std::string> FindLeftovers(std::string_view original_file, std::string_view file,
                                          bool partition, std::string_view target) {
  NFORGE_ASSIGN_OR_RETURN(const ModelView original, litert::ReadModel(original_file));
  NFORGE_ASSIGN_OR_RETURN(const ModelView converted, litert::ReadModel(file));
  NFORGE_ASSIGN_OR_RETURN(
      const std::vector<NeutronGraph> graphs,
      ReadNeutronGraphs(converted, !partition && FamilyOf(target) != NpuFamily::kNeutronC));
  if (graphs.empty()) return "converted nothing";
  if (!partition) {
    NFORGE_RETURN_IF_ERROR(CheckSamePorts(original, converted));
    return "";
  }
  if (converted.subgraphs != 1) return absl::InvalidArgumentError("it has several subgraphs");
  if (const size_t left = converted.operators.size() - graphs.size(); left > 0)
    return absl::StrCat("left ", Counted(left, "operator"), " on the CPU");
  if (graphs.size() > 1) return absl::StrCat("cut the partition into ", graphs.size(), " pieces");
  NFORGE_RETURN_IF_ERROR(MatchPorts(original, converted, graphs[0]).status());
  return "";
}

// The last of them, since the totals follow the figures of each region.
std::optional<uint64_t> ReadFigure(std::string_view log, std::string_view label) {
  const size_t at = log.rfind(label);
  if (at == std::string_view::npos) return std::nullopt;
  std::string_view rest = absl::StripLeadingAsciiWhitespace(log.substr(at + label.size()));
  if (!rest.starts_with('=')) return std::nullopt;
  rest = absl::StripLeadingAsciiWhitespace(rest.substr(1));
  uint64_t value = 0;
  if (!absl::SimpleAtoi(
          absl::StrReplaceAll(rest.substr(0, rest.find_first_not_of("0123456789,")), {{",", ""}}),
          &value))
    return std::nullopt;
  return value;
}

}  // namespace

std::string_view Name(Conversion::Outcome outcome) {
  constexpr std::string_view kNames[] = {"converted", "partial",     "rejected",    "crashed",
                                         "timed_out", "over_memory", "over_output", "bad_output"};
  return kNames[outcome];
}

void VerifyConversion(std::string_view original, bool partition, std::string_view target,
                      Conversion& conversion) {
  const absl::StatusOr<std::string> leftovers =
      FindLeftovers(original, conversion.model.view(), partition, target);
  if (!leftovers.ok()) {
    conversion.outcome = Conversion::kBadOutput;
    conversion.failure =
        absl::StrCat("wrote an unusable model (", leftovers.status().message(), ")");
  } else if (!leftovers->empty()) {
    conversion.outcome = Conversion::kPartial;
    conversion.failure = *leftovers;
  }
}

std::string Explain(const Conversion& conversion) {
  constexpr size_t kLines = 3, kTailBytes = 64 << 10;
  std::string_view log = conversion.log.view();
  log.remove_prefix(log.size() - std::min(log.size(), kTailBytes));
  std::vector<std::string_view> lines =
      absl::StrSplit(log, absl::ByAnyChar("\r\n"), absl::SkipWhitespace());
  const auto complains = [](std::string_view line) {
    return std::ranges::any_of(
        std::array{"error", "warning", "fail", "support", "assert"},
        [line](std::string_view word) { return absl::StrContainsIgnoreCase(line, word); });
  };
  if (std::ranges::any_of(lines, complains)) std::erase_if(lines, std::not_fn(complains));
  std::vector<std::string> quoted;
  for (const std::string_view line : std::span(lines).last(std::min(lines.size(), kLines)))
    quoted.push_back(Printable(absl::StripAsciiWhitespace(line)));
  return absl::StrCat(
      "the converter ", conversion.failure,
      quoted.empty() ? "" : absl::StrCat("; its log says \"", absl::StrJoin(quoted, " | "), "\""));
}

neutron::v1::ConverterEstimates ReadEstimates(std::string_view log) {
  neutron::v1::ConverterEstimates estimates;
  if (const auto cycles = ReadFigure(log, "Cycle estimation")) estimates.set_cycles(*cycles);
  if (const auto bytes = ReadFigure(log, "Total data")) estimates.set_data_bytes(*bytes);
  return estimates;
}

std::string_view ProbeGraph() { return kProbeGraph; }

}  // namespace nforge::core
