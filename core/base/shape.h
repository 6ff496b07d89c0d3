#ifndef NFORGE_CORE_BASE_SHAPE_H_
#define NFORGE_CORE_BASE_SHAPE_H_

#include <cstdint>
#include <optional>
#include <string>

#include "absl/container/inlined_vector.h"

namespace nforge {

// One integer per axis: sizes, strides, offsets or axis numbers.
using Dims = absl::InlinedVector<int64_t, 6>;
using Shape = Dims;

inline int Rank(const Dims& dims) { return static_cast<int>(dims.size()); }

// The product of the sizes in [begin, end). It saturates, so that a limit check cannot be passed by
// overflowing.
int64_t Product(const Shape& shape, int begin, int end);
inline int64_t NumElements(const Shape& shape) { return Product(shape, 0, Rank(shape)); }

Dims ContiguousStrides(const Shape& shape);

// The strides with which the same memory has the shape `to`. Nothing if a new axis would have to
// span two old ones that are not adjacent in memory.
std::optional<Dims> ReshapedStrides(const Shape& from, const Dims& strides, const Shape& to);

// Prepends axes of size 1.
Shape PadToRank(const Shape& shape, int rank);

// NumPy's broadcasting; nothing if the shapes do not fit.
std::optional<Shape> Broadcast(const Shape& a, const Shape& b);

// "[1, 3, 8, 8]"
std::string ToString(const Dims& dims);

inline int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }

}  // namespace nforge

#endif  // NFORGE_CORE_BASE_SHAPE_H_
