#ifndef NFORGE_CORE_PASSES_QUANTIZE_DEMANDS_H_
#define NFORGE_CORE_PASSES_QUANTIZE_DEMANDS_H_

#include <optional>
#include <vector>

#include "core/ir/program.h"

namespace nforge::core {

// What the readers of a float tensor need of it.
struct Demand {
  // They end in a quantize with these parameters, and only select values on the way. Rounding to
  // them early changes nothing.
  absl::InlinedVector<ir::Quant, 2> exact;
  // They need it with any parameters that hold these values. Beyond them, it may saturate.
  ir::Interval range = ir::Interval::Empty();
  // Arithmetic reads it, so that rounding it changes the result.
  bool feeds_arithmetic = false;

  bool needs_range() const { return !range.empty(); }
  bool any() const { return needs_range() || !exact.empty(); }
};

// For each tensor that has no quantization yet, what is demanded of it.
std::vector<Demand> ComputeDemands(const ir::Program& sketch);

// A multiplication by one constant. It loses nothing if the scale changes by the same factor.
struct Scaling {
  ir::TensorId input;
  double factor;

  ir::Quant OutputFor(ir::Quant in) const;
  ir::Quant InputFor(ir::Quant out) const { return Scaling{input, 1 / factor}.OutputFor(out); }
};
std::optional<Scaling> AsScaling(const ir::Program& sketch, const ir::Op& op);

}  // namespace nforge::core

#endif  // NFORGE_CORE_PASSES_QUANTIZE_DEMANDS_H_
