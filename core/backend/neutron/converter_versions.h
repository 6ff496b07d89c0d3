#ifndef NFORGE_CORE_BACKEND_NEUTRON_CONVERTER_VERSIONS_H_
#define NFORGE_CORE_BACKEND_NEUTRON_CONVERTER_VERSIONS_H_

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "core/frontend/litert/read_model.h"
#include "neutron/v1/report.pb.h"

namespace nforge::core {

// What differs between the converter's releases.

// "3.1.2+0X1a2b" gives {3, 1, 2}.
std::array<int, 3> ReleaseOf(std::string_view version);

// Whether the converter runs the flow of before SDK 3.1.2, which takes less than our rules allow.
bool RunsOldFlow(const neutron::v1::ConverterInfo& converter);

// The positions of the operators for which the old flow is known to write wrong microcode.
std::vector<int> MiscompiledByOldFlow(const litert::ModelView& model);

// The warning for one of them. `can_keep` says that the input is a graph, which has more remedies.
std::string OldFlowWarning(std::string_view version, bool can_keep);

}  // namespace nforge::core

#endif  // NFORGE_CORE_BACKEND_NEUTRON_CONVERTER_VERSIONS_H_
