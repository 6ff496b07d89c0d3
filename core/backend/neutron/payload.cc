#include "core/backend/neutron/payload.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"

namespace nforge::core {
namespace {

using litert::ModelView;

// Each count and position is one byte.
constexpr size_t kMaxPorts = 255;

size_t Padded(size_t size) { return (size + 15) / 16 * 16; }

absl::StatusOr<std::vector<PortMap::Port>> Match(const ModelView& original,
                                                 const std::vector<int>& wanted,
                                                 const ModelView& converted,
                                                 const std::vector<int>& given,
                                                 std::string_view kind) {
  std::vector<PortMap::Port> ports;
  for (const int id : given) {
    const ModelView::Tensor& tensor = converted.tensors[id];
    const auto fault = [&](std::string_view what) {
      return absl::InvalidArgumentError(absl::StrCat("the ", kind, " ", Quoted(tensor.name), what));
    };
    const auto found =
        std::ranges::find(wanted, tensor.name, [&](int i) { return original.tensors[i].name; });
    if (found == wanted.end()) return fault(" is not one of the partition's");
    const int position = static_cast<int>(found - wanted.begin());
    if (std::ranges::count(ports, position, &PortMap::Port::position) > 0)
      return fault(" is there twice");
    const ModelView::Tensor& ours = original.tensors[*found];
    if (tensor.type != ours.type || tensor.shape != ours.shape)
      return fault(" has another type or shape than it was given");
    if (tensor.scale != ours.scale || tensor.zero_point != ours.zero_point)
      return fault(" has another quantization than it was given");
    ports.push_back({position});
  }
  return ports;
}

}  // namespace

absl::StatusOr<PortMap> MatchPorts(const ModelView& original, const ModelView& converted,
                                   const NeutronGraph& graph) {
  if (std::max(original.inputs.size(), original.outputs.size()) > kMaxPorts)
    return absl::InvalidArgumentError("a payload can have at most 255 inputs and 255 outputs");
  PortMap map = {.input_arguments = static_cast<int>(original.inputs.size())};
  NFORGE_ASSIGN_OR_RETURN(map.inputs,
                          Match(original, original.inputs, converted, graph.inputs, "input"));
  NFORGE_ASSIGN_OR_RETURN(map.outputs,
                          Match(original, original.outputs, converted, graph.outputs, "output"));

  absl::flat_hash_set<int> lost(original.outputs.begin(), original.outputs.end());
  for (const PortMap::Port& port : map.outputs) lost.erase(original.outputs[port.position]);
  // The converter may drop an input only if nothing reads it.
  absl::flat_hash_set<int> dropped(original.inputs.begin(), original.inputs.end());
  for (const PortMap::Port& port : map.inputs) dropped.erase(original.inputs[port.position]);
  for (const ModelView::Operator& op : original.operators) {
    for (const int id : op.inputs) {
      if (dropped.contains(id)) lost.insert(id);
    }
  }
  if (lost.empty()) return map;
  return absl::InvalidArgumentError(absl::StrCat(
      "the port ", Quoted(original.tensors[std::ranges::min(lost)].name), " is missing"));
}

std::string WritePayload(const PortMap& ports, const NeutronGraph& graph) {
  std::string header = {static_cast<char>(ports.inputs.size()),
                        static_cast<char>(ports.outputs.size()),
                        static_cast<char>(ports.input_arguments)};
  for (const auto* side : {&ports.inputs, &ports.outputs}) {
    for (const PortMap::Port& port : *side) header += static_cast<char>(port.channels_last);
  }
  for (const auto* side : {&ports.inputs, &ports.outputs}) {
    for (const PortMap::Port& port : *side) header += static_cast<char>(port.position);
  }
  header += static_cast<char>(graph.figures.payload_version());
  std::string payload;
  payload.reserve(header.size() + graph.microcode.size() + graph.weights.size() +
                  graph.kernels.size() + 64);
  for (const std::string_view block :
       {std::string_view(header), graph.microcode, graph.weights, graph.kernels}) {
    payload += block;
    payload.resize(Padded(payload.size()));
  }
  return payload;
}

absl::StatusOr<PayloadView> ReadPayload(std::string_view payload) {
  const auto byte = [payload](size_t at) {
    return at < payload.size() ? static_cast<uint8_t>(payload[at]) : 0;
  };
  const size_t inputs = byte(0), outputs = byte(1), count = inputs + outputs;
  const size_t header_bytes = Padded(4 + 2 * count);
  NFORGE_ASSIGN_OR_RETURN(
      MicrocodeHeader header,
      ReadMicrocodeHeader(payload.substr(std::min(header_bytes, payload.size())),
                          byte(3 + 2 * count)));
  if (header.inputs != inputs || header.outputs != outputs)
    return absl::InvalidArgumentError(
        "the payload's header and its microcode disagree on the number of ports");
  PayloadView view = {{.input_arguments = byte(2)}, std::move(header.figures)};
  const size_t kernels_at =
      header_bytes + Padded(view.figures.microcode_bytes()) + Padded(view.figures.weight_bytes());
  if (kernels_at > payload.size() || payload.size() % 16 != 0)
    return absl::InvalidArgumentError("the payload is truncated");
  view.figures.set_kernel_bytes(payload.size() - kernels_at);
  for (size_t i = 0; i < count; ++i) {
    std::vector<PortMap::Port>& side = i < inputs ? view.ports.inputs : view.ports.outputs;
    const int position = byte(3 + count + i);
    if (position >= (i < inputs ? view.ports.input_arguments : outputs) || byte(3 + i) > 1 ||
        (i >= inputs && std::ranges::count(side, position, &PortMap::Port::position) > 0))
      return absl::InvalidArgumentError("the payload's map of ports is not valid");
    side.push_back({position, byte(3 + i) == 1});
  }
  return view;
}

}  // namespace nforge::core
