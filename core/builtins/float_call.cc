#include "core/builtins/float_call.h"

#include <algorithm>

#include "absl/strings/str_split.h"
#include "core/backend/executorch/kernels/kernel_table.h"
#include "core/graph/aten_names.h"

namespace nforge::core::builtins {
namespace {

const FloatKernel* FindFloatKernel(std::string_view op) {
  static const auto* const kByName = [] {
    auto* table = new absl::flat_hash_map<std::string, const FloatKernel*>;
    for (const std::span<const FloatKernel> family : {FunctionKernels(), TensorKernels()}) {
      for (const FloatKernel& kernel : family) {
        for (const std::string_view name : absl::StrSplit(kernel.names, ' '))
          table->emplace(absl::StrCat("aten.", name), &kernel);
      }
    }
    return table;
  }();
  const auto found = kByName->find(op);
  return found == kByName->end() ? nullptr : found->second;
}

}  // namespace

litert::TensorType HeldType(DataType type) {
  return litert::TensorTypeOf(IsFloat(type) ? DataType::kFloat32
                                            : (type == DataType::kInt64 ? DataType::kInt32 : type));
}

std::vector<int> BuildFloatCall(const VerifiedGraph& graph, NodeId id,
                                const FoldedConstants& constants, SubgraphBuilder& builder,
                                absl::FunctionRef<int(NodeId)> tensor_of) {
  const Node& node = graph[id];
  const FloatKernel* kernel = FindFloatKernel(node.op);
  if (kernel != nullptr && kernel->is_for_variables && graph.op(id) != nullptr &&
      std::ranges::all_of(graph.operands[id].subspan(1),
                          [&](NodeId operand) { return constants.Has(operand); }))
    kernel = nullptr;
  const cpu::KernelEntry* entry = cpu::FindKernel(node.op);
  const Operator* op = graph.op(id) == nullptr && kernel != nullptr && entry != nullptr
                           ? &entry->own_signature
                           : graph.op(id);
  Require(op != nullptr && !node.results.empty(),
          node.why_not_spelled.empty() ? "there is none" : node.why_not_spelled);
  const std::string fault = FindArgumentFault(graph, id, *op);
  Require(fault.empty(), fault);
  FloatCall call(Call(graph, id, *op), builder, tensor_of);
  std::vector<int> results = kernel == nullptr          ? BuildFromSketch(call, *op, constants)
                             : kernel->build != nullptr ? std::vector{kernel->build(call)}
                                                        : kernel->build_all(call);
  results.resize(node.results.size(), -1);
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i] >= 0)
      results[i] = builder.Cast(builder.Reshape(results[i], node.results[i].shape),
                                HeldType(node.results[i].type));
  }
  return results;
}

std::string WhyNoKernel(const VerifiedGraph& graph, NodeId id, const FoldedConstants& constants,
                        Runtime runtime) try {
  SubgraphBuilder scratch(runtime);
  BuildFloatCall(graph, id, constants, scratch, [&](NodeId operand) {
    const TensorType& type = graph[operand].type();
    return scratch.AddTensor({.type = HeldType(type.type), .shape = type.shape});
  });
  return "";
} catch (const Refusal& refusal) {
  return refusal.what();
}

}  // namespace nforge::core::builtins
