#include "core/backend/executorch/kernels/kernel.h"

#include <algorithm>

namespace nforge::core::cpu {

ValueId KernelCall::Arg(const Value& value) const {
  switch (value.kind) {
    case Value::kNone:
      return assembler_.None();
    case Value::kNode:
      return tensor_of_(value.node());
    case Value::kInteger:
      return assembler_.Int(value.integer);
    case Value::kReal:
      return assembler_.Real(value.real);
    case Value::kBoolean:
      return assembler_.Bool(value.integer != 0);
    case Value::kText:
      return assembler_.Text(value.text);
    case Value::kDataType:
      return assembler_.Int(pte::ScalarTypeCode(static_cast<DataType>(value.integer)));
    case Value::kList:
      break;
  }
  std::vector<ValueId> tensors;
  Dims integers;
  for (const Value& item : value.items) {
    if (item.kind == Value::kNode) tensors.push_back(Arg(item));
    integers.push_back(item.integer);
  }
  return tensors.empty() ? assembler_.Ints(integers) : assembler_.Tensors(tensors);
}

ValueId KernelCall::TensorArg(std::string_view name) const {
  const Value& value = Get(name);
  if (!value.is_number()) return Arg(value);
  // A tensor of rank 0 takes part in promotion as a scalar does.
  const DataType result = node().type().type;
  if (result == DataType::kFloat64) return assembler_.Filled(result, {}, value.real);
  return assembler_.Filled(
      IsFloat(result) || value.kind == Value::kReal ? DataType::kFloat32 : result, {}, value.real);
}

ValueId KernelCall::AxisArg(std::string_view name) const {
  // A stack's axis counts among those of its result.
  const int rank = Rank(Get(first()).kind == Value::kList ? out() : in());
  Dims axes = Ints(name);
  for (int64_t& axis : axes) axis = WrapAxis(axis, rank);
  const bool is_list = std::ranges::find(parameters(), name, &Parameter::name)->is_list;
  return is_list ? assembler_.Ints(axes) : assembler_.Int(axes[0]);
}

void KernelCall::Result(ValueId tensor) {
  const TensorType& declared = node().results[results_.size()];
  const TensorType made = assembler_.TypeOf(tensor);
  const bool fits =
      made.type == declared.type && NumElements(made.shape) == NumElements(declared.shape);
  if (fits && (made.dim_order.empty() || made.shape == declared.shape))
    results_.push_back(assembler_.View(tensor, declared.shape));
}

void CallDirectly(KernelCall& call, std::string_view kernel) {
  Assembler& assembler = call.assembler();
  std::vector<ValueId> arguments;
  for (const Parameter& parameter : call.parameters()) {
    const Value& value = call.Get(parameter.name);
    if (parameter.type == "any") continue;
    if ((parameter.name == "dim" || parameter.name == "dims") && value.kind != Value::kNone) {
      arguments.push_back(call.AxisArg(parameter.name));
    } else if (parameter.type == "Operand") {
      arguments.push_back(call.TensorArg(parameter.name));
    } else if (parameter.type == "float" && value.is_number()) {
      arguments.push_back(assembler.Real(value.real));
    } else if (parameter.type == "bool" && value.is_number()) {
      arguments.push_back(assembler.Bool(value.integer != 0));
    } else {
      arguments.push_back(parameter.is_list && value.is_number() ? assembler.Ints({value.integer})
                                                                 : call.Arg(value));
    }
  }
  std::vector<TensorType> types;
  for (const TensorType& result : call.node().results) types.push_back({result.type, result.shape});
  for (const ValueId result : assembler.Call(kernel, std::move(arguments), types))
    call.Result(result);
}

}  // namespace nforge::core::cpu
