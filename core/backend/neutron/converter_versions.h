#ifndef NFORGE_CORE_BACKEND_NEUTRON_CONVERTER_VERSIONS_H_
#define NFORGE_CORE_BACKEND_NEUTRON_CONVERTER_VERSIONS_H_

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/permutation.h"
#include "core/litert/read_model.h"
#include "neutron/v1/report.pb.h"

namespace nforge::core {

// What differs between the converter's releases.

// "3.1.2+0X1a2b" gives {3, 1, 2}.
std::array<int, 3> ReleaseOf(std::string_view version);

// Whether the converter runs the flow of before SDK 3.1.2, which takes less than our rules allow.
bool RunsOldFlow(const neutron::v1::ConverterInfo& converter);

// The positions of the operators for which the old flow is known to write wrong microcode.
std::vector<int> MiscompiledByOldFlow(const litert::ModelView& model);

// The old flow transposes between NCHW and NHWC, which swaps two groups of axes. It is right only
// if the size of each is a multiple of this.
inline constexpr int64_t kOldFlowLanes = 8;

// The coalesced form of such a TRANSPOSE. `order` is the bytes of its second operand.
std::optional<Transposition> MiscompiledTransposition(const Shape& shape, std::string_view order);

// What is wrong with them, as a clause, and as a warning.
std::string OldFlowFault(std::string_view version);
std::string OldFlowWarning(std::string_view version);

}  // namespace nforge::core

#endif  // NFORGE_CORE_BACKEND_NEUTRON_CONVERTER_VERSIONS_H_
