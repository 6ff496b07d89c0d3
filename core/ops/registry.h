#ifndef NFORGE_CORE_OPS_REGISTRY_H_
#define NFORGE_CORE_OPS_REGISTRY_H_

#include <string_view>

#include "core/ops/operator.h"

namespace nforge {

const OperatorList& AllOperators();

// Null for an unknown name.
const Operator* FindOperator(std::string_view name);

}  // namespace nforge

#endif  // NFORGE_CORE_OPS_REGISTRY_H_
