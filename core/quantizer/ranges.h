#ifndef NFORGE_CORE_QUANTIZER_RANGES_H_
#define NFORGE_CORE_QUANTIZER_RANGES_H_

#include <optional>
#include <vector>

#include "core/quantizer/calibrated.h"

namespace nforge::core::quantizer {

// The 8-bit parameters of each activation that is rounded.
using Quants = std::vector<std::optional<ir::Quant>>;

// A range is cut where that adds less error than its finer steps take away.
Quants ChooseRanges(const Calibrated& calibrated, const Placement& in_float);

// Of each tensor, the values outside which its readers give what they give at the edge.
std::vector<Interval> NeededValues(const Calibrated& calibrated, const Placement& in_float);

// How a tensor's parameters are bound, whatever the samples say.
struct Binding {
  // Tensors of one set share their parameters.
  TensorId set = -1;
  bool is_symmetric = false;
  std::optional<ir::Quant> dictated;
};

std::vector<Binding> FindBindings(const Calibrated& calibrated, const Placement& in_float);

// The mean square of the error that rounding adds to a measured tensor.
double RoundingNoise(const Calibrated& calibrated, TensorId id, ir::Quant quant);

// Of a kOpaque whose result is in 8 bits already: a cast to float, or rows of a table.
std::optional<ir::Quant> QuantOfStored(const FloatModel& model, const Op& op);

}  // namespace nforge::core::quantizer

#endif  // NFORGE_CORE_QUANTIZER_RANGES_H_
