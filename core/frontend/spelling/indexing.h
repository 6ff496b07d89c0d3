#ifndef NFORGE_CORE_FRONTEND_SPELLING_INDEXING_H_
#define NFORGE_CORE_FRONTEND_SPELLING_INDEXING_H_

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "core/frontend/spelling/term.h"

namespace nforge::core::spelling {

// A tensor of indices, with its values if they are known at compile time.
struct Indices {
  Term term;
  std::optional<Dims> known;
};

// What a write makes of the old value and the new one.
enum class Merge : uint8_t { kReplace, kAdd, kMultiply, kMax, kMin };

// Counts negative indices from the end.
Indices FromStart(const Indices& indices, int64_t length);
// One index for several axes that follow each other. The indices broadcast.
Indices Flattened(std::span<const Indices> indices, const Shape& lengths);

// `x` with `part` in place of a slice.
Term WithSlice(const Term& x, int64_t axis, int64_t start, int64_t step, const Term& part);
// Writes each index of `axis` of `rows` to where the list `places` says. Of two, the later counts.
Term WithRows(const Term& x, int64_t axis, const Indices& places, const Term& rows, Merge merge);
// As torch.scatter and ONNX's ScatterElements.
Term WithElements(const Term& x, int64_t axis, const Indices& places, const Term& values,
                  Merge merge);
// The opposite of the last two.
Term RowsOf(const Term& x, int64_t axis, const Indices& places);

// The values and their indices.
std::vector<Term> TopK(const Term& x, int64_t axis, int64_t count, bool greatest);
// The axis stays.
Term ProductAlong(Term x, int64_t axis);

}  // namespace nforge::core::spelling

#endif  // NFORGE_CORE_FRONTEND_SPELLING_INDEXING_H_
