#include "core/backend/executorch/kernels/assembler.h"

#include <bit>
#include <cmath>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "core/base/cost_limit.h"

namespace nforge::core::cpu {

ValueId Assembler::Add(pte::Value value) {
  // With its share of the storages and the instructions.
  CostLimit::Keep(2, sizeof(pte::Value));
  program_.values.push_back(std::move(value));
  return static_cast<ValueId>(program_.values.size()) - 1;
}

ValueId Assembler::Shared(const std::string& key, pte::Value value) {
  const auto [entry, is_new] = shared_.try_emplace(key);
  if (is_new) entry->second = Add(std::move(value));
  return entry->second;
}

ValueId Assembler::Int(int64_t value) { return Shared(absl::StrCat("i", value), value); }
ValueId Assembler::Real(double value) {
  return Shared(absl::StrCat("r", std::bit_cast<uint64_t>(value)), value);
}
ValueId Assembler::Text(std::string_view value) {
  return Shared(absl::StrCat("s", value), std::string(value));
}
ValueId Assembler::Tensors(std::span<const ValueId> tensors) {
  return Add(pte::TensorList{{tensors.begin(), tensors.end()}});
}

ValueId Assembler::Ints(const Dims& values) {
  pte::IntList list;
  for (const int64_t value : values) list.items.push_back(Int(value));
  return Shared(ToString(values), std::move(list));
}

ValueId Assembler::NewTensor(const TensorType& type, pte::Storage::Kind kind, SharedBytes data) {
  program_.storages.push_back({kind, type.bytes(), std::move(data)});
  return Add(pte::Tensor{type, static_cast<int>(program_.storages.size()) - 1});
}

ValueId Assembler::Filled(DataType type, const Shape& shape, double value) {
  uint64_t bits = std::bit_cast<uint64_t>(value);
  if (type == DataType::kFloat32) bits = std::bit_cast<uint32_t>(static_cast<float>(value));
  if (!IsFloat(type)) bits = std::llrint(value);
  CostLimit::Keep(NumElements(shape), ByteSize(type));
  std::string bytes;
  for (int64_t i = 0; i < NumElements(shape) * ByteSize(type); ++i)
    bytes += static_cast<char>(bits >> (8 * (i % ByteSize(type))));
  return NewTensor({type, shape}, pte::Storage::kConstant, SharedBytes(std::move(bytes)));
}

ValueId Assembler::View(ValueId x, const Shape& shape) {
  pte::Tensor view = program_.tensor(x);
  if (view.type.shape == shape) return x;
  view.type.shape = shape;
  return Add(std::move(view));
}

ValueId Assembler::InOrder(ValueId x, const Permutation& order) {
  pte::Tensor tensor = program_.tensor(x);
  const Permutation from = std::exchange(tensor.type.dim_order, order);
  if (from == order) return x;
  const Permutation identity = IdentityPermutation(Rank(tensor.type.shape));
  const Permutation& to = order.empty() ? identity : order;
  if (SameMemoryOrder(tensor.type.shape, from.empty() ? identity : from, to))
    return Add(std::move(tensor));
  return Call("dim_order_ops::_to_dim_order_copy.out", {x, Bool(false), Ints(to)}, tensor.type);
}

ValueId Assembler::Cast(ValueId x, DataType type) {
  const TensorType in = TypeOf(x);
  return in.type == type ? x : Call("_to_copy.out", {x, Bool(false), None()}, {type, in.shape});
}

ValueId Assembler::Sliced(ValueId x, int axis, int64_t start, int64_t count) {
  TensorType type = TypeOf(x);
  if (std::exchange(type.shape[axis], count) == count) return x;
  return Call("slice_copy.Tensor_out", {x, Int(axis), Int(start), Int(start + count), Int(1)},
              type);
}

ValueId Assembler::Transposed(ValueId x, const Permutation& permutation) {
  const TensorType in = TypeOf(x), out = {in.type, Permute(in.shape, permutation)};
  if (IsContiguous(in.shape, permutation)) return View(x, out.shape);
  return Call("permute_copy.out", {x, Ints(permutation)}, out);
}

std::vector<ValueId> Assembler::Call(std::string_view kernel, std::vector<ValueId> arguments,
                                     std::span<const TensorType> results, bool results_in_list) {
  std::vector<ValueId> outputs;
  for (const TensorType& type : results) outputs.push_back(NewTensor(type));
  // After the outputs comes the value that the kernel returns: the output, or the list of them.
  const ValueId returned = outputs.size() == 1 && !results_in_list ? outputs[0] : Tensors(outputs);
  if (results_in_list) {
    arguments.push_back(returned);
  } else {
    arguments.insert(arguments.end(), outputs.begin(), outputs.end());
  }
  arguments.push_back(returned);
  Emit(kernel, std::move(arguments));
  return outputs;
}

void Assembler::Emit(std::string_view kernel, std::vector<ValueId> arguments) {
  const auto [entry, is_new] = kernels_.try_emplace(kernel, program_.kernels.size());
  if (is_new)
    program_.kernels.push_back(
        absl::StrCat(absl::StrContains(kernel, "::") ? "" : "aten::", kernel));
  program_.instructions.push_back({false, entry->second, std::move(arguments)});
}

}  // namespace nforge::core::cpu
