#include "core/ops/registry.h"

#include <utility>

#include "absl/container/flat_hash_map.h"
#include "core/ops/families.h"

namespace nforge::core {
namespace {

constexpr OperatorList (*kFamilies[])() = {
    ConvolutionOperators, MatmulOperators,       ArithmeticOperators,    ActivationOperators,
    FunctionOperators,    AttentionOperators,    NormalizationOperators, PoolingOperators,
    ReductionOperators,   ResizeOperators,       PaddingOperators,       SlicingOperators,
    GatheringOperators,   JoiningOperators,      TransposeOperators,     ViewOperators,
    CreationOperators,    QuantizationOperators,
};

struct Registry {
  Registry() {
    for (const auto family : kFamilies) {
      for (Operator& op : family()) operators.push_back(std::move(op));
    }
    for (Operator& op : operators) {
      op.parameters = ParseSignature(op.signature);
      for (const std::string_view name : op.names) by_name.emplace(name, &op);
    }
  }

  OperatorList operators;
  absl::flat_hash_map<std::string_view, const Operator*> by_name;
};

const Registry& TheRegistry() {
  static const auto* const registry = new Registry;
  return *registry;
}

}  // namespace

const OperatorList& AllOperators() { return TheRegistry().operators; }

const Operator* FindOperator(std::string_view name) {
  const auto found = TheRegistry().by_name.find(name);
  return found == TheRegistry().by_name.end() ? nullptr : found->second;
}

}  // namespace nforge::core
