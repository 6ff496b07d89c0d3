#ifndef NFORGE_CORE_QUANTIZER_REWRITES_BALANCE_JOINS_H_
#define NFORGE_CORE_QUANTIZER_REWRITES_BALANCE_JOINS_H_

#include "core/quantizer/model/float_model.h"
#include "core/quantizer/statistics/tensor_statistics.h"

namespace nforge::core::quantizer {

// The operands of a concatenation share a scale, so a far larger one erases the others. If only
// layers read the result, the small ones are multiplied up, and those layers' weights down.
// Equalizing cannot do that for what no layer has just computed. Returns whether it changed the
// model.
bool BalanceJoins(FloatModel& model, const TensorStatistics& statistics);

}  // namespace nforge::core::quantizer

#endif  // NFORGE_CORE_QUANTIZER_REWRITES_BALANCE_JOINS_H_
