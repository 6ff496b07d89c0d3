#ifndef NFORGE_CORE_OPS_QUANTIZATION_H_
#define NFORGE_CORE_OPS_QUANTIZATION_H_

#include "core/ir/quant.h"
#include "core/ops/call.h"

namespace nforge::core {

// Whether a quantize or dequantize call has one scale and zero point, and an 8-bit type.
bool IsPerTensor8Bit(const Call& call);

// The parameters of such a call for the NPU, which holds uint8 as int8 minus 128.
ir::Quant NpuQuant(const Call& call);

}  // namespace nforge::core

#endif  // NFORGE_CORE_OPS_QUANTIZATION_H_
