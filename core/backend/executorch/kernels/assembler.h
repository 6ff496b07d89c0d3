#ifndef NFORGE_CORE_BACKEND_EXECUTORCH_KERNELS_ASSEMBLER_H_
#define NFORGE_CORE_BACKEND_EXECUTORCH_KERNELS_ASSEMBLER_H_

#include <initializer_list>
#include <span>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/backend/executorch/pte/program.h"

namespace nforge::core::cpu {

using pte::ValueId;

// Appends values and kernel calls to a program. Equal scalars and lists are one value, since each
// costs the runtime memory.
class Assembler {
 public:
  pte::Program& program() { return program_; }
  // A copy, since adding values moves them.
  TensorType TypeOf(ValueId tensor) const { return program_.tensor(tensor).type; }

  ValueId None() { return Shared("n", {}); }
  ValueId Int(int64_t value);
  ValueId Bool(bool value) { return Shared(value ? "t" : "f", value); }
  ValueId Real(double value);
  ValueId Text(std::string_view value);
  ValueId Ints(const Dims& values);
  ValueId Reals(std::vector<double> values) { return Add(std::move(values)); }
  ValueId Tensors(std::span<const ValueId> tensors);
  // -1 stands for None.
  ValueId OptionalTensors(std::vector<ValueId> tensors) {
    return Add(pte::TensorList{std::move(tensors), /*is_optional=*/true});
  }

  ValueId NewTensor(const TensorType& type, pte::Storage::Kind kind = pte::Storage::kPlanned,
                    SharedBytes data = {});
  // A constant with one value, of an integer type or of float32 or float64.
  ValueId Filled(DataType type, const Shape& shape, double value);

  // The same bytes in another shape, which takes no instruction. x is contiguous.
  ValueId View(ValueId x, const Shape& shape);
  // x in a dim order, which is empty for contiguous. It copies only if the bytes differ.
  ValueId InOrder(ValueId x, const Permutation& order);
  ValueId Cast(ValueId x, DataType type);
  ValueId Sliced(ValueId x, int axis, int64_t start, int64_t count);
  ValueId Transposed(ValueId x, const Permutation& permutation);

  // Calls an out-variant kernel, such as "add.out", and returns its results. The namespace is aten
  // unless one is given. A kernel with `results_in_list` takes its outputs as one list.
  std::vector<ValueId> Call(std::string_view kernel, std::vector<ValueId> arguments,
                            std::span<const TensorType> results, bool results_in_list = false);
  ValueId Call(std::string_view kernel, std::vector<ValueId> arguments, const TensorType& result) {
    return Call(kernel, std::move(arguments), std::span(&result, 1))[0];
  }
  // Calls a kernel whose result has the type and the shape of its first argument.
  ValueId Map(std::string_view kernel, std::vector<ValueId> arguments) {
    const TensorType type = TypeOf(arguments[0]);
    return Call(kernel, std::move(arguments), type);
  }
  // Adds a call whose arguments are complete.
  void Emit(std::string_view kernel, std::vector<ValueId> arguments);

 private:
  ValueId Add(pte::Value value);
  ValueId Shared(const std::string& key, pte::Value value);

  pte::Program program_;
  absl::flat_hash_map<std::string, ValueId> shared_;
  absl::flat_hash_map<std::string, int> kernels_;
};

}  // namespace nforge::core::cpu

#endif  // NFORGE_CORE_BACKEND_EXECUTORCH_KERNELS_ASSEMBLER_H_
