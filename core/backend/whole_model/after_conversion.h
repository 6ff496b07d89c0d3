#ifndef NFORGE_CORE_BACKEND_WHOLE_MODEL_AFTER_CONVERSION_H_
#define NFORGE_CORE_BACKEND_WHOLE_MODEL_AFTER_CONVERSION_H_

#include <span>

#include "core/backend/whole_model/assemble_model.h"

namespace nforge::core::whole {

// An outline of what NXP's converter will make of the model, for estimates: each partition is one
// NeutronGraph with that much scratch, and so is each 8-bit LSTM.
litert::Document AfterConversion(const AssembledModel& model,
                                 std::span<const int64_t> scratch_of_partitions);

}  // namespace nforge::core::whole

#endif  // NFORGE_CORE_BACKEND_WHOLE_MODEL_AFTER_CONVERSION_H_
