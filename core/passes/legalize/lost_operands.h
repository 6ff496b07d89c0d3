#ifndef NFORGE_CORE_PASSES_LEGALIZE_LOST_OPERANDS_H_
#define NFORGE_CORE_PASSES_LEGALIZE_LOST_OPERANDS_H_

#include <vector>

#include "core/ops/verified_graph.h"
#include "neutron/v1/report.pb.h"

namespace nforge::core {

// A quantizer gives a concatenation one scale. An operand whose whole range is under two steps of
// it is lost, as a detector's scores are beside its boxes. If `may_edit`, and the result only goes
// to a float output, the rounding to that scale is left out. Each other case gives a warning.
std::vector<neutron::v1::Warning> RescueLostOperands(VerifiedGraph& graph, bool may_edit);

}  // namespace nforge::core

#endif  // NFORGE_CORE_PASSES_LEGALIZE_LOST_OPERANDS_H_
