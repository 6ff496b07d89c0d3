#include "core/quantizer/twins.h"

#include <cmath>

namespace nforge::core::quantizer {

std::optional<neutron::v1::Twin> DescribeTwin(const FloatModel& model, TensorId id,
                                              Interval needed) {
  const Notes& notes = model.notes(id);
  const Twin& twin = notes.twin;
  // A mask has changed what has a range `within`.
  if (twin.node == kNoNode || notes.within) return std::nullopt;
  neutron::v1::Twin described;
  described.set_node(model.graph[twin.node].name);
  described.mutable_shape()->Add(model.shape(id).begin(), model.shape(id).end());
  if (std::isfinite(needed.lo)) described.set_least(static_cast<float>(needed.lo));
  if (std::isfinite(needed.hi)) described.set_most(static_cast<float>(needed.hi));
  if (twin.divisors.empty()) return described;

  Shape shape = model.graph[twin.node].type().shape;
  int64_t run = 1, period = 1;
  for (int axis = Rank(shape) - 1; axis >= 0; --axis) {
    const bool is_inside = run < twin.run,
               varies = !is_inside && period < std::ssize(twin.divisors);
    if (is_inside) run *= shape[axis];
    if (!varies) shape[axis] = 1;
    period *= shape[axis];
  }
  if (run != twin.run || period != std::ssize(twin.divisors)) return std::nullopt;
  described.mutable_divisors()->Add(twin.divisors.begin(), twin.divisors.end());
  described.mutable_divisor_shape()->Add(shape.begin(), shape.end());
  return described;
}

}  // namespace nforge::core::quantizer
