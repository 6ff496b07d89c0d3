#ifndef NFORGE_CORE_BASE_STRIDED_COPY_H_
#define NFORGE_CORE_BASE_STRIDED_COPY_H_

#include "core/base/shape.h"

namespace nforge {

// Gathers a tensor whose `strides` count elements into `out`, in row-major order.
void StridedCopy(const char* in, const Shape& shape, const Dims& strides, int element_bytes,
                 char* out);

}  // namespace nforge

#endif  // NFORGE_CORE_BASE_STRIDED_COPY_H_
