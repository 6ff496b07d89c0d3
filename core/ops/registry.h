#ifndef NFORGE_CORE_OPS_REGISTRY_H_
#define NFORGE_CORE_OPS_REGISTRY_H_

#include <string_view>

#include "core/ops/operator.h"

namespace nforge::core {

const OperatorList& AllOperators();

// Null for an unknown name.
const Operator* FindOperator(std::string_view name);

}  // namespace nforge::core

#endif  // NFORGE_CORE_OPS_REGISTRY_H_
