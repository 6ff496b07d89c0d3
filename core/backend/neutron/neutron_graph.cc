#include "core/backend/neutron/neutron_graph.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"

namespace nforge::core {
namespace {

constexpr uint32_t kMagic = 0x64434D6E;

template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

// `is_read` tells the data outputs from the scratch, profile and debug ones after them.
absl::StatusOr<NeutronGraph> ReadOne(const litert::ModelView& model,
                                     const litert::ModelView::Operator& op,
                                     const std::vector<bool>& is_read) {
  const auto is_block = [&model](int id) {
    return model.tensors[id].type == "uint8" && model.tensors[id].scale == 0;
  };
  if (op.inputs.size() < 3 || !std::ranges::all_of(std::span(op.inputs).last(3), is_block))
    return Invalid("a NeutronGraph does not end its inputs with microcode, weights and kernels");
  NeutronGraph graph = {.inputs = {op.inputs.begin(), op.inputs.end() - 3}, .outputs = op.outputs};
  const std::span<const int> blocks = std::span(op.inputs).last(3);
  graph.microcode = model.tensors[blocks[0]].data;
  graph.weights = model.tensors[blocks[1]].data;
  graph.kernels = model.tensors[blocks[2]].data;
  while (!graph.outputs.empty() && !is_read[graph.outputs.back()] && is_block(graph.outputs.back()))
    graph.outputs.pop_back();
  const size_t extras = op.outputs.size() - graph.outputs.size();
  if (extras != 1 && extras != 3)
    return Invalid("a NeutronGraph has ", extras,
                   " outputs besides its data, and 1 or 3 are known");

  NFORGE_ASSIGN_OR_RETURN(MicrocodeHeader header,
                          ReadMicrocodeHeader(graph.microcode, extras == 3 ? 1 : 0));
  if (header.inputs != graph.inputs.size() || header.outputs != graph.outputs.size()) {
    return Invalid("the microcode takes ", Counted(header.inputs, "input"), " and gives ",
                   Counted(header.outputs, "output"), ", but its operator ", graph.inputs.size(),
                   " and ", graph.outputs.size());
  }
  // The runtime finds each block by the padded sizes in the header.
  const auto padded = [](uint64_t size) { return (size + 15) / 16; };
  graph.figures = std::move(header.figures);
  if (padded(graph.figures.microcode_bytes()) != padded(graph.microcode.size()) ||
      padded(graph.figures.weight_bytes()) != padded(graph.weights.size())) {
    return Invalid("the header gives ", graph.figures.microcode_bytes(), " bytes of microcode and ",
                   graph.figures.weight_bytes(), " of weights, but there are ",
                   graph.microcode.size(), " and ", graph.weights.size());
  }
  graph.figures.set_kernel_bytes(graph.kernels.size());
  return graph;
}

NeutronGraph DescribeUnknown(const litert::ModelView& model, const litert::ModelView::Operator& op,
                             const std::vector<bool>& is_read) {
  NeutronGraph graph = {.is_understood = false};
  std::vector<std::string_view> blocks;
  for (const int id : op.inputs) {
    if (model.tensors[id].data.empty()) {
      graph.inputs.push_back(id);
    } else {
      blocks.push_back(model.tensors[id].data);
    }
  }
  blocks.resize(3);
  graph.figures.set_microcode_bytes((graph.microcode = blocks[0]).size());
  graph.figures.set_weight_bytes((graph.weights = blocks[1]).size());
  graph.figures.set_kernel_bytes((graph.kernels = blocks[2]).size());
  for (const int id : op.outputs) {
    const std::vector<int64_t>& shape = model.tensors[id].shape;
    if (is_read[id]) {
      graph.outputs.push_back(id);
    } else if (shape.size() == 1 && shape[0] > 0) {
      graph.figures.set_scratch_bytes(graph.figures.scratch_bytes() + shape[0]);
    }
  }
  return graph;
}

}  // namespace

absl::StatusOr<MicrocodeHeader> ReadMicrocodeHeader(std::string_view microcode,
                                                    int payload_version) {
  if (payload_version > 1) return Invalid("payload version ", payload_version, " is not known");
  // Version 1 puts the sizes of the profile and debug buffers after the scratch's.
  const size_t shift = payload_version == 1 ? 2 : 0;
  const auto word = [microcode](size_t index) {
    uint32_t value = 0;
    std::memcpy(&value, microcode.data() + 4 * index, 4);
    return value;
  };
  if (microcode.size() < 4 * (13 + shift) || word(0) != kMagic || word(6) < 4 * (13 + shift))
    return Invalid("the microcode has no valid header");
  MicrocodeHeader header = {.inputs = word(11 + shift), .outputs = word(12 + shift)};
  header.figures.set_payload_version(payload_version);
  header.figures.set_microcode_bytes(word(6));
  header.figures.set_weight_bytes(word(7));
  header.figures.set_scratch_bytes(word(9));
  header.figures.set_sram_weight_bytes(word(10 + shift));
  if (payload_version == 1) {
    // The runtime ignores the top bit.
    header.figures.set_profile_bytes(word(10) & 0x7FFFFFFF);
    header.figures.set_debug_bytes(word(11));
  }
  return header;
}

absl::StatusOr<std::vector<NeutronGraph>> ReadNeutronGraphs(const litert::ModelView& model,
                                                            bool any_header) {
  std::vector<bool> is_read(model.tensors.size());
  for (const int id : model.outputs) is_read[id] = true;
  for (const litert::ModelView::Operator& op : model.operators) {
    for (const int id : op.inputs) is_read[id] = true;
  }
  std::vector<NeutronGraph> graphs;
  for (const litert::ModelView::Operator& op : model.operators) {
    if (op.name != kNeutronGraph) continue;
    absl::StatusOr<NeutronGraph> graph = ReadOne(model, op, is_read);
    if (!graph.ok() && !any_header) return graph.status();
    graphs.push_back(graph.ok() ? *std::move(graph) : DescribeUnknown(model, op, is_read));
  }
  return graphs;
}

std::string FindVersion(std::string_view text) {
  constexpr std::string_view kNumeric = "0123456789.";
  for (size_t start = 0, end = 0;
       (start = text.find_first_of(kNumeric.substr(0, 10), end)) != std::string_view::npos;) {
    end = std::min(text.find_first_not_of(kNumeric, start), text.size());
    std::string_view version = text.substr(start, end - start);
    absl::ConsumeSuffix(&version, ".");
    if (std::ranges::count(version, '.') < 2) continue;
    // A build's hash, or a tag such as "-rc1".
    while (end < text.size() &&
           (absl::ascii_isalnum(text[end]) || text[end] == '+' || text[end] == '-'))
      ++end;
    version = text.substr(start, std::min<size_t>(end - start, 64));
    return std::string(absl::StripSuffix(version, "."));
  }
  return "";
}

ConverterStamp ReadStamp(const litert::ModelView& model) {
  const size_t start = std::min(model.description.rfind("neutron-co"), model.description.size());
  const std::string_view text = model.description.substr(start);
  ConverterStamp stamp = {.version = FindVersion(text)};
  for (const auto& [before, after] :
       {std::pair<std::string_view, std::string_view>(" for ", " target"), {"Target: ", "\n"}}) {
    if (const size_t at = text.find(before); at != std::string_view::npos) {
      const std::string_view rest = text.substr(at + before.size());
      stamp.target = Printable(rest.substr(0, rest.find(after)), 100);
    }
  }
  return stamp;
}

}  // namespace nforge::core
