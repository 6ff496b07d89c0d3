#ifndef NFORGE_CORE_BACKEND_EXECUTORCH_KERNELS_KERNEL_TABLE_H_
#define NFORGE_CORE_BACKEND_EXECUTORCH_KERNELS_KERNEL_TABLE_H_

#include <string>
#include <string_view>
#include <vector>

#include "core/backend/executorch/kernels/kernel.h"

namespace nforge::core::cpu {

struct KernelEntry {
  Kernel kernel;
  // Only the signature is set, and only for an operator that the NPU does not have.
  Operator own_signature;
};

// Null if the CPU cannot run the operator.
const KernelEntry* FindKernel(std::string_view op);

// Sorted.
std::vector<std::string> OperatorsWithKernels();

}  // namespace nforge::core::cpu

#endif  // NFORGE_CORE_BACKEND_EXECUTORCH_KERNELS_KERNEL_TABLE_H_
