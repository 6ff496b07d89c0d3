#ifndef NFORGE_CORE_FRONTEND_SPELLING_EINSUM_H_
#define NFORGE_CORE_FRONTEND_SPELLING_EINSUM_H_

#include <span>
#include <string_view>

#include "core/frontend/spelling/term.h"

namespace nforge::core::spelling {

// As transposes, sums and matrix products, from the left operand to the right.
Term Einsum(std::string_view equation, std::span<const Term> operands);

// The elements whose indices on two axes differ by `offset`, along a new last axis.
Term Diagonal(const Term& x, int64_t first, int64_t second, int64_t offset);

}  // namespace nforge::core::spelling

#endif  // NFORGE_CORE_FRONTEND_SPELLING_EINSUM_H_
