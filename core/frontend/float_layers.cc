#include "core/frontend/float_layers.h"

#include <array>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/str_split.h"

namespace nforge::core {
namespace {

// By the source's names.
constexpr std::string_view kKindsOfLayer[] = {
    "Conv QLinearConv CONV_2D DEPTHWISE_CONV_2D",
    "ConvTranspose QLinearConvTranspose TRANSPOSE_CONV",
    "Gemm MatMul QGemm QLinearMatMul FULLY_CONNECTED BATCH_MATMUL"};

// Of a node that is static.
bool IsDequantized(const Graph& graph, NodeId id) {
  while (graph[id].kind == Node::kCall && !graph[id].op.starts_with("quantized_decomposed."))
    id = graph.operands[id][0];
  return graph[id].kind == Node::kCall;
}

}  // namespace

void KeepExcludedLayersInFloat(Graph& translated) {
  std::array<bool, std::size(kKindsOfLayer)> has_quantized = {};
  std::vector<std::pair<NodeId, size_t>> in_float;
  for (NodeId id = 0; id < translated.size(); ++id) {
    const Node& node = translated[id];
    if (node.is_static || (node.op != "aten.convolution.default" &&
                           node.op != "aten.linear.default" && node.op != "aten.matmul.default"))
      continue;
    const NodeId weights = translated.operands[id][1];
    for (size_t kind = 0; translated[weights].is_static && kind < has_quantized.size(); ++kind) {
      if (!absl::c_linear_search(absl::StrSplit(kKindsOfLayer[kind], ' '), node.source_op))
        continue;
      if (IsDequantized(translated, weights)) {
        has_quantized[kind] = true;
      } else if (translated[weights].source_op != "Cast") {
        // Weights that are stored in 16 bits were missed by the quantizer, and not excluded.
        in_float.emplace_back(id, kind);
      }
    }
  }
  for (const auto& [id, kind] : in_float) translated.nodes[id].keep_float = has_quantized[kind];
}

}  // namespace nforge::core
