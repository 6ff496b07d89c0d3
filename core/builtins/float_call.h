#ifndef NFORGE_CORE_BUILTINS_FLOAT_CALL_H_
#define NFORGE_CORE_BUILTINS_FLOAT_CALL_H_

#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/builtins/folded_constants.h"
#include "core/builtins/subgraph_builder.h"
#include "core/ops/verified_graph.h"

namespace nforge::core::builtins {

// A call that the CPU runs in float, or on plain integers.
class FloatCall : public Call {
 public:
  FloatCall(const Call& call, SubgraphBuilder& builder, absl::FunctionRef<int(NodeId)> tensor_of)
      : Call(call), builder_(builder), tensor_of_(tensor_of) {}

  SubgraphBuilder& b() const { return builder_; }
  int TensorOf(NodeId id) const { return tensor_of_(id); }
  // A number becomes a constant.
  int In(std::string_view name) const {
    const Value& value = Get(name);
    Require(value.kind == Value::kNode || value.is_number(), "it lacks '", name, "'");
    return value.kind == Value::kNode ? tensor_of_(value.node()) : builder_.Scalar(value.real);
  }
  int In() const { return In(first()); }
  int RealIn() const { return builder_.Cast(In(), litert::TensorType::FLOAT32); }
  // A tensor of rank 0 has none.
  int Axis(std::string_view name = "dim") const { return RequireAxis(Int(name), Rank(in())); }

 private:
  SubgraphBuilder& builder_;
  absl::FunctionRef<int(NodeId)> tensor_of_;
};

// How an operator that the NPU does not have is made of builtins that LiteRT and TFLite Micro both
// run.
struct FloatKernel {
  // As in cpu::Kernel, which also has the signature.
  std::string_view names;
  // Gives the first result, in any shape and type.
  int (*build)(FloatCall&) = nullptr;
  // If all operands but the first are constants, the operator's lowering does better.
  bool is_for_variables = false;
  // Instead of `build`, for all results.
  std::vector<int> (*build_all)(FloatCall&) = nullptr;
};

// Each is in the file of its name.
std::span<const FloatKernel> FunctionKernels();
std::span<const FloatKernel> TensorKernels();

// An operator that the NPU does have is lowered as for the NPU, and that sketch is written in
// float. A result that it does not compute is -1.
std::vector<int> BuildFromSketch(FloatCall& call, const Operator& op,
                                 const FoldedConstants& constants);

// Adds a call's operators, and returns its results. It throws Refusal if there is no kernel.
std::vector<int> BuildFloatCall(const VerifiedGraph& graph, NodeId id,
                                const FoldedConstants& constants, SubgraphBuilder& builder,
                                absl::FunctionRef<int(NodeId)> tensor_of);

// Why BuildFloatCall would refuse a call. Empty if it would not.
std::string WhyNoKernel(const VerifiedGraph& graph, NodeId id, const FoldedConstants& constants,
                        Runtime runtime);

// The type in which the CPU holds a tensor. TFLite Micro hardly knows 64-bit integers.
litert::TensorType HeldType(DataType type);

}  // namespace nforge::core::builtins

#endif  // NFORGE_CORE_BUILTINS_FLOAT_CALL_H_
