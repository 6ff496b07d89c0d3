#ifndef NFORGE_CORE_QUANTIZER_WRITE_CALL_H_
#define NFORGE_CORE_QUANTIZER_WRITE_CALL_H_

#include <span>

#include "core/frontend/translation/graph_writer.h"
#include "core/quantizer/model/float_model.h"

namespace nforge::core::quantizer {

// One operator of a float model, which is no kOpaque, as calls of PyTorch's. A layer's operands are
// followed by its weights and its bias.
Ref WriteCall(GraphWriter& g, const FloatModel& model, const Op& op, std::span<const Ref> operands);

}  // namespace nforge::core::quantizer

#endif  // NFORGE_CORE_QUANTIZER_WRITE_CALL_H_
