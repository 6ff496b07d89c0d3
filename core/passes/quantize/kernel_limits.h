#ifndef NFORGE_CORE_PASSES_QUANTIZE_KERNEL_LIMITS_H_
#define NFORGE_CORE_PASSES_QUANTIZE_KERNEL_LIMITS_H_

#include <vector>

#include "core/ir/program.h"
#include "core/target/rule.h"

namespace nforge::core {

// Whether no input can take an accumulator out of int32.
bool AccumulatorFits(const ir::Filter& filter, ir::Quant input);

// The rules that can be checked only once every tensor has its parameters.
void CheckKernelLimits(const ir::Program& program, const Target& target,
                       std::vector<Violation>& violations);

}  // namespace nforge::core

#endif  // NFORGE_CORE_PASSES_QUANTIZE_KERNEL_LIMITS_H_
