#include "core/ir/verify.h"

#include "absl/strings/str_cat.h"
#include "core/ir/shape_rules.h"

namespace nforge::core::ir {
namespace {

bool HasItsOperands(const Program& program, const Op& op) {
  const int operands = TraitsOf(op.kind).operands;
  if (operands == kAnyNumber) return !op.inputs.empty();
  return std::ssize(op.inputs) ==
         operands + (op.filter && program.phase == Phase::kLaidOut ? 2 : 0);
}

bool HasItsFilter(const Op& op) {
  if (!op.filter) return !HasFilter(op.kind);
  const Constant& weights = op.filter->weights;
  return HasFilter(op.kind) && weights.type() == DataType::kInt8 &&
         weights.quantization() != nullptr && std::ssize(op.filter->bias) == weights.shape()[0];
}

std::string_view FindQuantizationFault(const Program& program, const Op& op) {
  const std::optional<Quant>& quant = program.tensors[op.output].quant;
  if (program.phase == Phase::kSketch)
    return op.kind == OpKind::kRequantize && !quant ? "has no parameters" : "";
  if (IsComposite(op.kind)) return "has not been built";
  if (!quant) return "has no parameters";
  for (const TensorId input : std::span(op.inputs).first(op.filter ? 1 : op.inputs.size())) {
    if (!program.tensors[input].quant) return "reads a tensor that has no parameters";
    if (SharesQuantization(op.kind) && program.tensors[input].quant != quant)
      return "must keep its input's quantization";
  }
  return "";
}

std::string_view FindFault(const Program& program, const Op& op, const std::vector<bool>& defined) {
  if (!HasItsFilter(op)) return "has the wrong filter";
  if (!HasItsOperands(program, op)) return "has the wrong number of operands";
  for (const TensorId input : op.inputs) {
    if (!defined[input] && program.constant(input) == nullptr)
      return "reads a tensor before it is written";
  }
  if (defined[op.output] || program.constant(op.output) != nullptr)
    return "has no output of its own";
  const int frame_rank = program.phase == Phase::kFramed ? Rank(program.shape(op.inputs[0])) : 0;
  if (Rank(op.frame) != frame_rank || !IsPermutation(op.frame)) return "has the wrong frame";
  return ShapesFit(program, op) ? FindQuantizationFault(program, op) : "has shapes that do not fit";
}

}  // namespace

absl::Status Verify(const Program& program) {
  std::vector<bool> defined(program.tensors.size());
  for (const Port& port : program.inputs) defined[port.tensor] = true;
  for (const Op& op : program.ops) {
    if (const std::string_view fault = FindFault(program, op, defined); !fault.empty())
      return absl::InternalError(
          absl::StrCat("the ", Name(op.kind), " for node number ", op.source, " ", fault));
    defined[op.output] = true;
  }
  for (const Port& port : program.outputs) {
    const bool may_be_constant =
        program.phase != Phase::kLaidOut && program.constant(port.tensor) != nullptr;
    if (!defined[port.tensor] && !may_be_constant)
      return absl::InternalError("an output is never written");
  }
  for (const std::vector<Port>* ports : {&program.inputs, &program.outputs}) {
    for (const Port& port : *ports) {
      if (!program.tensors[port.tensor].quant)
        return absl::InternalError("a port has no parameters");
      if (port.channels_last && Rank(program.shape(port.tensor)) != 4)
        return absl::InternalError("a channels-last port is no image");
    }
  }
  return absl::OkStatus();
}

}  // namespace nforge::core::ir
