#ifndef NFORGE_CORE_BASE_PERMUTATION_H_
#define NFORGE_CORE_BASE_PERMUTATION_H_

#include <optional>

#include "core/base/shape.h"

namespace nforge {

// Position i of the result takes axis permutation[i]. Also a layout: the axes from the outermost in
// memory to the innermost.
using Permutation = Dims;

Permutation IdentityPermutation(int rank);
inline Permutation ChannelsLast() { return {0, 2, 3, 1}; }

bool IsPermutation(const Dims& axes);
Permutation Inverse(const Permutation& permutation);
Dims Permute(const Dims& values, const Permutation& permutation);

// Whether two layouts put a tensor's elements in the same order. Axes of size 1 may be anywhere.
bool SameMemoryOrder(const Shape& shape, const Permutation& a, const Permutation& b);
bool IsContiguous(const Shape& shape, const Permutation& layout);

// The layout in which `to` has the same bytes as `from` has in `layout`, if there is one.
std::optional<Permutation> LayoutAfterReshape(const Shape& from, const Permutation& layout,
                                              const Shape& to);

struct Transposition {
  Shape shape;  // Of the input.
  Permutation permutation;
};

// The same movement of elements at the lowest rank: without axes of size 1, and with axes that stay
// neighbours merged. A rank below 2 means that nothing moves.
Transposition Coalesce(const Transposition& transposition);

}  // namespace nforge

#endif  // NFORGE_CORE_BASE_PERMUTATION_H_
