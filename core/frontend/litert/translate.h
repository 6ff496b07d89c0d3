#ifndef NFORGE_CORE_FRONTEND_LITERT_TRANSLATE_H_
#define NFORGE_CORE_FRONTEND_LITERT_TRANSLATE_H_

#include <vector>

#include "absl/status/statusor.h"
#include "core/frontend/translation/translation.h"
#include "core/litert/document.h"
#include "neutron/v1/options.pb.h"

namespace nforge::core::litert {

// What lets an operator that stays on the CPU be written as it came.
struct Original {
  Document document;
  // For each tensor of the first subgraph, the node that has its value, or kNoNode.
  std::vector<NodeId> nodes;
};

// INVALID_ARGUMENT for a model that is compiled already, or unless `takes_float`, not quantized.
absl::Status CheckCompilable(const Document& document, bool takes_float = false);

// Translates the first subgraph of `original.document`, and sets `original.nodes`. An operator that
// cannot be translated becomes a call of kCarriedOp.
absl::StatusOr<Translation> Translate(Original& original,
                                      const neutron::v1::CompileOptions& options);

}  // namespace nforge::core::litert

#endif  // NFORGE_CORE_FRONTEND_LITERT_TRANSLATE_H_
