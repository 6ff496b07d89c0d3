#ifndef NFORGE_CORE_LITERT_IN_FLOAT_H_
#define NFORGE_CORE_LITERT_IN_FLOAT_H_

#include "core/litert/document.h"

namespace nforge::core::litert {

// Its name gets "#" and its index, which is returned.
int AddTensor(Document::Subgraph& graph, Document::Tensor tensor);

// An int32 constant.
int AddIntegers(Document::Subgraph& graph, const Dims& values, const Shape& shape);

// Appends `op` as it computes in float: its quantized operands are dequantized before it, and its
// results quantized after it. It throws Refusal for a damaged constant.
void AddInFloat(Document::Subgraph& graph, Document::Operator op);

}  // namespace nforge::core::litert

#endif  // NFORGE_CORE_LITERT_IN_FLOAT_H_
