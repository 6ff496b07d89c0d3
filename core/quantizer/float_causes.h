#ifndef NFORGE_CORE_QUANTIZER_FLOAT_CAUSES_H_
#define NFORGE_CORE_QUANTIZER_FLOAT_CAUSES_H_

#include <cstdint>
#include <vector>

#include "core/quantizer/placement.h"
#include "neutron/v1/quantized.pb.h"

namespace nforge::core::quantizer {

// Why each operator is in float. One that only follows another there has that one's cause.
class FloatCauses {
 public:
  enum Cause : uint8_t { kNone, kUnfit, kRequested, kTail, kBar };

  // Gives the cause to those in float that have none yet.
  void Add(const Placement& in_float, Cause cause);

  void Describe(const FloatModel& model, neutron::v1::QuantizedModel& described) const;

 private:
  std::vector<Cause> causes_;
};

}  // namespace nforge::core::quantizer

#endif  // NFORGE_CORE_QUANTIZER_FLOAT_CAUSES_H_
