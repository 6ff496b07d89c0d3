#ifndef NFORGE_CORE_INSPECT_INSPECT_H_
#define NFORGE_CORE_INSPECT_INSPECT_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "neutron/v1/inspection.pb.h"

namespace nforge::core {

// Describes a payload, a .pte, or a model of any format, also a converted one. INVALID_ARGUMENT for
// a damaged file or any other.
absl::StatusOr<neutron::v1::Inspection> Inspect(std::string_view file);

}  // namespace nforge::core

#endif  // NFORGE_CORE_INSPECT_INSPECT_H_
