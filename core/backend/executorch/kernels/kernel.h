#ifndef NFORGE_CORE_BACKEND_EXECUTORCH_KERNELS_KERNEL_H_
#define NFORGE_CORE_BACKEND_EXECUTORCH_KERNELS_KERNEL_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/backend/executorch/kernels/assembler.h"
#include "core/ops/call.h"

namespace nforge::core::cpu {

class KernelCall;

// How the CPU runs an operator with ExecuTorch's portable and quantized kernels.
struct Kernel {
  // The operator's spellings, with spaces between them and without "aten.".
  std::string_view names;
  // The operator's arguments, in the notation of ParseSignature. Empty if the NPU has the operator
  // too, and so a signature. An Operand becomes a tensor, and a float stays one even if it is
  // whole.
  std::string_view signature;
  // The kernel that takes those arguments in that order, without those of type `any`.
  std::string_view kernel;
  // Set instead of `kernel` if the operator takes more than one direct call.
  void (*assemble)(KernelCall&) = nullptr;
  // It treats each element on its own, so it runs in whatever dim order its one operand has.
  bool any_order = false;
};

// What a Kernel's `assemble` function works with.
class KernelCall : public Call {
 public:
  KernelCall(const Call& call, Assembler& assembler, absl::FunctionRef<ValueId(NodeId)> tensor_of)
      : Call(call), assembler_(assembler), tensor_of_(tensor_of) {}

  Assembler& assembler() const { return assembler_; }

  // An argument as it is. Tensors are contiguous.
  ValueId Arg(const Value& value) const;
  ValueId Arg(std::string_view name) const { return Arg(Get(name)); }
  ValueId In() const { return Arg(first()); }
  // An axis or a list of them, counted from the front. Several kernels take no others.
  ValueId AxisArg(std::string_view name) const;
  // A scalar becomes a tensor of the type that PyTorch would compute in.
  ValueId TensorArg(std::string_view name) const;

  // The type of the first result, in another shape.
  TensorType Like(const Shape& shape) const { return {node().type().type, shape}; }
  // Calls a kernel whose result has the first result's type and shape.
  ValueId Apply(std::string_view kernel, std::vector<ValueId> arguments) const {
    return assembler_.Call(kernel, std::move(arguments), Like(out()));
  }

  // Adds the next result, viewed in the shape that the graph says.
  void Result(ValueId tensor);
  // For arguments that no kernel takes.
  void Refuse(std::string why) { refusal_ = std::move(why); }

  // An operator that only the CPU has is not verified, so its declared results may be any.
  bool HasDeclaredResults() const { return results_.size() == node().results.size(); }
  const std::vector<ValueId>& results() const { return results_; }
  const std::string& refusal() const { return refusal_; }

 private:
  Assembler& assembler_;
  absl::FunctionRef<ValueId(NodeId)> tensor_of_;
  std::vector<ValueId> results_;
  std::string refusal_;
};

// Each is defined in the file of its name.
std::vector<Kernel> DirectKernels();
std::vector<Kernel> ElementwiseKernels();
std::vector<Kernel> ImageKernels();
std::vector<Kernel> IndexingKernels();
std::vector<Kernel> MovementKernels();
std::vector<Kernel> NormKernels();
std::vector<Kernel> PaddingKernels();
std::vector<Kernel> TransformerKernels();

// x [rows, in] times the transpose of `weight` [out, in].
ValueId TimesTransposed(Assembler& a, ValueId x, ValueId weight);

// Calls `kernel` with the arguments of the call's signature.
void CallDirectly(KernelCall& call, std::string_view kernel);

}  // namespace nforge::core::cpu

#endif  // NFORGE_CORE_BACKEND_EXECUTORCH_KERNELS_KERNEL_H_
