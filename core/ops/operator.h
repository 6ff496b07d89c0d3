#ifndef NFORGE_CORE_OPS_OPERATOR_H_
#define NFORGE_CORE_OPS_OPERATOR_H_

#include <cstdint>
#include <string_view>
#include <vector>

#include "core/ops/signature.h"
#include "core/target/rule.h"

namespace nforge::core {

class Call;
class Inference;
class Lowering;

enum class Role : uint8_t {
  kCompute,
  // Computing too, but NXP's backend lets it share a cluster with another operator.
  kActivation,
  kView,
  // It works on images, which the NPU holds channels-last.
  kImage,
  // The rest do no work of their own.
  kQuantize,
  kDequantize,
  kGetItem,
  kAssertion,
};

// How an operator's result gets its 8-bit parameters.
enum class QuantizerKind : uint8_t {
  // It computes nothing from an activation, or is best left between other operators.
  kNone,
  // With constant weights and a bias.
  kFilter,
  // Of two activations, whose zero points must be 0; or a filter, if the second is constant.
  kProduct,
  // The result has a range of its own.
  kRescales,
  // So has that of a ReLU, which the layer before it can also do.
  kClamps,
  // The NPU dictates the result's parameters.
  kProbability,
  kTanh,
  // The result has the parameters of the first operand.
  kMoves,
  // All operands and the result share theirs.
  kJoins,
};

// All that the compiler knows of one PyTorch operator, in the Edge or the ATen dialect.
struct Operator {
  // Its spellings, which share the signature.
  std::vector<std::string_view> names;
  QuantizerKind quantizer_kind = QuantizerKind::kRescales;
  std::string_view signature;
  // Checks the arguments and gives the shapes of the results.
  void (*infer)(Inference&) = nullptr;
  // Checks the NPU's rules and builds the operator from ir::Builder's. Given constants, the same
  // function folds it.
  void (*lower)(Lowering&) = nullptr;
  // Every rule that `lower` cites, for the manual.
  std::vector<const Rule*> rules;
  Role role = Role::kCompute;
  int64_t (*macs)(const Call&) = nullptr;
  // The other results may then be empty.
  bool computes_first_result_only = false;

  // Set by the registry.
  std::vector<Parameter> parameters;
};

using OperatorList = std::vector<Operator>;

}  // namespace nforge::core

#endif  // NFORGE_CORE_OPS_OPERATOR_H_
