#include "core/backend/executorch/assemble_program.h"

#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "core/backend/executorch/kernels/kernel_table.h"
#include "core/backend/executorch/kernels/overflow.h"
#include "core/backend/executorch/pte/memory_plan.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "core/graph/aten_names.h"
#include "core/passes/partition/schedule.h"

namespace nforge::core::cpu {
namespace {

class ProgramAssembler {
 public:
  ProgramAssembler(const VerifiedGraph& graph, const Partitioning& partitioning,
                   const CpuProgram& cpu)
      : graph_(graph),
        partitioning_(partitioning),
        cpu_(cpu),
        results_(graph.size()),
        contiguous_(graph.size(), -1),
        feeds_npu_(graph.size()),
        unbounded_(FindUnboundedValues(graph)) {
    for (const Partition& partition : partitioning.partitions) {
      for (const NodeId id : partition.inputs) feeds_npu_[id] = true;
    }
  }

  absl::StatusOr<pte::Program> Run(std::vector<pte::Delegate> delegates) && {
    pte::Program& program = a_.program();
    program.delegates = std::move(delegates);
    for (const ModelEdge& edge : cpu_.inputs) {
      results_[edge.passed] = {a_.NewTensor(graph_[edge.passed].type())};
      program.inputs.push_back(Held(edge.passed));
    }
    for (const auto& [id, value] : graph_.state_updates) {
      const Node& state = graph_[id];
      if (state.kind == Node::kState)
        results_[id] = {a_.NewTensor({state.type().type, state.type().shape}, pte::Storage::kState,
                                     SharedBytes::Borrow(state.data))};
      updated_storages_.insert(program.tensor(Held(id)).storage);
    }
    for (const Step& step : Schedule(graph_, partitioning_, cpu_)) {
      if (step.node == kNoNode) {
        CallDelegate(step.partition);
      } else {
        NFORGE_RETURN_IF_ERROR(RunNode(step.node));
      }
    }
    for (const ModelEdge& edge : cpu_.outputs)
      program.outputs.push_back(Preserved(As(edge.passed, graph_[edge.passed].type())));
    UpdateStates();
    NFORGE_RETURN_IF_ERROR(CheckSizes());
    PlanMemory(program);
    return std::move(program);
  }

 private:
  // A node's value as it was written: in either dim order, and a uint8 tensor perhaps as the int8
  // one that the NPU takes.
  ValueId Held(NodeId id) const { return results_[cpu_.value_of[id]][0]; }

  ValueId As(NodeId id, const TensorType& wanted) {
    ValueId x = Held(id);
    if (const TensorType held = a_.TypeOf(x); held.type != wanted.type) {
      // The two differ by 128. The cast keeps the bits, and the top one is then flipped.
      const TensorType type = {wanted.type, held.shape, held.dim_order};
      x = a_.Call("_to_copy.out", {x, a_.Bool(false), a_.None()}, type);
      x = a_.Call("bitwise_xor.Scalar_out",
                  {x, a_.Int(wanted.type == DataType::kInt8 ? -128 : 128)}, type);
    }
    return a_.InOrder(x, wanted.dim_order);
  }

  ValueId Contiguous(NodeId id) {
    if (contiguous_[id] < 0) contiguous_[id] = As(id, {graph_[id].type().type});
    return contiguous_[id];
  }

  // Quantizes or dequantizes per tensor, in x's dim order.
  ValueId Convert(ValueId x, DataType result, DataType stored, double scale, int64_t zero_point,
                  int64_t min, int64_t max) {
    TensorType type = a_.TypeOf(x);
    type.type = result;
    std::vector<ValueId> arguments = {
        x,           a_.Real(scale), a_.Int(zero_point),
        a_.Int(min), a_.Int(max),    a_.Int(pte::ScalarTypeCode(stored))};
    if (!IsFloat(result))
      return a_.Call("quantized_decomposed::quantize_per_tensor.out", std::move(arguments), type);
    arguments.push_back(result == DataType::kFloat32 ? a_.None()
                                                     : a_.Int(pte::ScalarTypeCode(result)));
    return a_.Call("quantized_decomposed::dequantize_per_tensor.out", std::move(arguments), type);
  }

  void RunConversion(NodeId id) {
    const Call call = graph_.call(id);
    const NodeId operand = call.Get("input").node();
    ValueId x = Held(operand);
    const bool quantizes = graph_.Is(id, Role::kQuantize);
    if (quantizes && unbounded_[operand]) {
      const auto real = [&](std::string_view bound) {
        return a_.Real((call.Real(bound) - call.Real("zero_point")) * call.Real("scale"));
      };
      x = a_.Map("clamp.out", {x, real("quant_min"), real("quant_max")});
    }
    DataType stored = call.Type("dtype");
    const bool shifted = stored == DataType::kUint8 &&
                         (quantizes ? feeds_npu_[id] : a_.TypeOf(x).type == DataType::kInt8);
    if (shifted) stored = DataType::kInt8;
    const int shift = shifted ? 128 : 0;
    results_[id] = {Convert(x, quantizes ? stored : graph_[id].type().type, stored,
                            call.Real("scale"), call.Int("zero_point") - shift,
                            call.Int("quant_min") - shift, call.Int("quant_max") - shift)};
  }

  absl::Status RunNode(NodeId id) {
    const Node& node = graph_[id];
    if (node.kind == Node::kConstant) {
      results_[id] = {a_.NewTensor({node.type().type, node.type().shape}, pte::Storage::kConstant,
                                   SharedBytes::Borrow(node.data))};
    } else if (graph_.Is(id, Role::kGetItem)) {
      results_[id] = {
          results_[cpu_.value_of[graph_.operands[id][0]]][graph_.call(id).Int("index")]};
    } else if ((graph_.Is(id, Role::kQuantize) || graph_.Is(id, Role::kDequantize)) &&
               graph_.call(id).Has("scale")) {
      RunConversion(id);
    } else {
      return RunKernel(id);
    }
    return absl::OkStatus();
  }

  absl::Status RunKernel(NodeId id) {
    const Node& node = graph_[id];
    const KernelEntry* entry = FindKernel(node.op);
    if (node.op == kCarriedOp)
      return absl::FailedPreconditionError(absl::StrCat(
          "node ", Quoted(node.name), ": a .pte has no kernel for LiteRT's ",
          Printable(node.shown_op()), ". Use --emit tflite, which keeps the operator as it is"));
    if (entry == nullptr) return NoKernel(id, node.why_not_spelled);
    const Operator& op = graph_.op(id) != nullptr ? *graph_.op(id) : entry->own_signature;
    if (const std::string fault = FindArgumentFault(graph_, id, op); !fault.empty())
      return Malformed(id, fault);
    const Kernel& kernel = entry->kernel;
    const auto tensor_of = [&](NodeId operand) {
      const TensorType held = a_.TypeOf(Held(operand));
      const bool usable = kernel.any_order && held.type == graph_[operand].type().type &&
                          held.dim_order == ChannelsLast();
      return usable ? Held(operand) : Contiguous(operand);
    };
    KernelCall call(Call(graph_, id, op), a_, tensor_of);
    if (kernel.assemble != nullptr) {
      kernel.assemble(call);
    } else {
      CallDirectly(call, kernel.kernel);
    }
    if (!call.refusal().empty()) return NoKernel(id, absl::StrCat("Here ", call.refusal(), "."));
    if (!call.HasDeclaredResults())
      return Malformed(id, "its results are not those that the operator gives");
    results_[id] = call.results();
    return absl::OkStatus();
  }

  absl::Status Malformed(NodeId id, std::string_view fault) const {
    return absl::InvalidArgumentError(absl::StrCat("node ", Quoted(graph_[id].name), " (",
                                                   graph_[id].op, "): ", Printable(fault, 1000)));
  }

  absl::Status NoKernel(NodeId id, std::string_view detail) const {
    return absl::FailedPreconditionError(
        absl::StrCat("node ", Quoted(graph_[id].name), ": the .pte writer has no CPU kernel for ",
                     Printable(graph_[id].op), ". ", detail, detail.empty() ? "" : " ",
                     "Replace the operator (docs/operators.md lists those that it has), or lower "
                     "the model in Python with to_edge_transform_and_lower and a "
                     "NeutronPartitioner, which can use every ExecuTorch kernel"));
  }

  void CallDelegate(int index) {
    const Partition& partition = partitioning_.partitions[index];
    const auto port_type = [this](NodeId id) {
      return TensorType{DataType::kInt8, graph_[id].type().shape, graph_[id].type().dim_order};
    };
    std::vector<ValueId> arguments;
    arguments.reserve(partition.inputs.size() + partition.outputs.size());
    for (const NodeId id : partition.inputs) arguments.push_back(As(id, port_type(id)));
    for (const NodeId id : partition.outputs) {
      results_[id] = {a_.NewTensor(port_type(id))};
      arguments.push_back(Held(id));
    }
    a_.program().instructions.push_back({true, index, std::move(arguments)});
  }

  // A copy, if x is a view of a state that is about to change.
  ValueId Preserved(ValueId x) {
    if (!updated_storages_.contains(a_.program().tensor(x).storage)) return x;
    return a_.Call("clone.out", {x, a_.None()}, a_.TypeOf(x));
  }

  void UpdateStates() {
    std::vector<std::pair<ValueId, ValueId>> copies;
    copies.reserve(graph_.state_updates.size());
    for (const auto& [state, value] : graph_.state_updates)
      copies.emplace_back(Held(state), Preserved(As(value, a_.TypeOf(Held(state)))));
    for (const auto& [state, value] : copies)
      a_.Emit("copy_", {state, value, a_.Bool(false), state});
  }

  absl::Status CheckSizes() {
    for (const pte::Value& value : a_.program().values) {
      const auto* tensor = std::get_if<pte::Tensor>(&value);
      if (tensor == nullptr) continue;
      const Shape& shape = tensor->type.shape;
      if (constexpr int64_t kLimit = int64_t{1} << 31;
          NumElements(shape) >= kLimit ||
          std::ranges::any_of(shape, [](int64_t size) { return size >= kLimit; })) {
        return absl::FailedPreconditionError(
            absl::StrCat("a tensor of shape ", ToString(shape), " is too large for ExecuTorch"));
      }
    }
    return absl::OkStatus();
  }

  const VerifiedGraph& graph_;
  const Partitioning& partitioning_;
  const CpuProgram& cpu_;
  Assembler a_;
  std::vector<std::vector<ValueId>> results_;
  std::vector<ValueId> contiguous_;
  std::vector<bool> feeds_npu_;
  const std::vector<bool> unbounded_;
  absl::flat_hash_set<int> updated_storages_;
};

}  // namespace

absl::StatusOr<pte::Program> AssembleProgram(const VerifiedGraph& graph,
                                             const Partitioning& partitioning,
                                             const CpuProgram& cpu,
                                             std::vector<pte::Delegate> delegates) {
  return ProgramAssembler(graph, partitioning, cpu).Run(std::move(delegates));
}

}  // namespace nforge::core::cpu
