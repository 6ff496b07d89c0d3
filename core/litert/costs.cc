#include "core/litert/costs.h"

#include <algorithm>

namespace nforge::core::litert {

std::vector<int> CalledSubgraphs(const Document::Operator& op) {
  if (op.code == Builtin::CALL_ONCE)
    return {op.options.As<CallOnceOptions>(Options::CallOnce).subgraph()};
  if (op.code != Builtin::IF && op.code != Builtin::WHILE) return {};
  const auto& options =
      op.options.As<BranchOptions>(op.code == Builtin::IF ? Options::If : Options::While);
  return {options.first_subgraph(), options.second_subgraph()};
}

int64_t MacsOf(const Document::Subgraph& graph, const Document::Operator& op) {
  using enum Builtin;
  const auto shape = [&](size_t input) {
    Shape sizes = input < op.inputs.size() && op.inputs[input] >= 0
                      ? graph.tensors[op.inputs[input]].shape
                      : Shape{0};
    for (int64_t& size : sizes) size = std::max<int64_t>(size, 0);
    return PadToRank(sizes, 2);
  };
  // Of an input whose last axis is its features.
  const auto rows = [&](size_t input) { return Product(shape(input), 0, Rank(shape(input)) - 1); };
  const auto depth = [&](size_t weights) {
    return Product(shape(weights), 1, Rank(shape(weights)));
  };
  int64_t results = op.outputs.empty() ? 0 : 1;
  for (const int64_t size : results > 0 ? graph.tensors[op.outputs[0]].shape : Shape())
    results = NumElements({results, std::max<int64_t>(size, 0)});
  switch (op.code) {
    case CONV_2D:
    case FULLY_CONNECTED:
      return NumElements({results, depth(1)});
    case DEPTHWISE_CONV_2D:
    case CONV_3D:
      return NumElements({results, rows(1)});
    case TRANSPOSE_CONV:
    case CONV_3D_TRANSPOSE:
      return NumElements({rows(2), NumElements(shape(1))});
    case BATCH_MATMUL: {
      const bool is_transposed =
          op.options.As<BatchMatMulOptions>(Options::BatchMatMul).transposes_left();
      return NumElements({results, shape(0)[Rank(shape(0)) - (is_transposed ? 2 : 1)]});
    }
    case SVDF:
    case RNN:
    case LSTM:
    case UNIDIRECTIONAL_SEQUENCE_RNN:
    case UNIDIRECTIONAL_SEQUENCE_LSTM:
    case BIDIRECTIONAL_SEQUENCE_RNN:
    case BIDIRECTIONAL_SEQUENCE_LSTM: {
      // Each step applies every matrix once.
      int64_t weights = 0;
      for (const int id : op.inputs) {
        if (id >= 0 && Rank(graph.tensors[id].shape) == 2 && !graph.tensors[id].is_variable)
          weights += std::ssize(graph.tensors[id].data.view()) /
                     std::max(ByteSize(DataTypeOf(graph.tensors[id].type)), 1);
      }
      return NumElements({rows(0), weights});
    }
    default:
      return 0;
  }
}

}  // namespace nforge::core::litert
