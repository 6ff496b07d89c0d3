#ifndef NFORGE_CORE_OPS_FAMILIES_H_
#define NFORGE_CORE_OPS_FAMILIES_H_

#include "core/ops/operator.h"

namespace nforge::core {

// Each is defined in the file of its name, and listed in registry.cc.
OperatorList ActivationOperators();
OperatorList ArithmeticOperators();
OperatorList AttentionOperators();
OperatorList ConvolutionOperators();
OperatorList CreationOperators();
OperatorList FunctionOperators();
OperatorList GatheringOperators();
OperatorList JoiningOperators();
OperatorList MatmulOperators();
OperatorList NormalizationOperators();
OperatorList PaddingOperators();
OperatorList PoolingOperators();
OperatorList QuantizationOperators();
OperatorList ReductionOperators();
OperatorList ResizeOperators();
OperatorList SlicingOperators();
OperatorList TransposeOperators();
OperatorList ViewOperators();

}  // namespace nforge::core

#endif  // NFORGE_CORE_OPS_FAMILIES_H_
