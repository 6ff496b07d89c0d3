#ifndef NFORGE_CORE_BASE_REFUSAL_H_
#define NFORGE_CORE_BASE_REFUSAL_H_

#include <stdexcept>

#include "absl/strings/str_cat.h"

namespace nforge {

// Ends the translation of one operator, from a file's format or into one. Its attributes come from
// outside, and nearly every step depends on a check of them. The loop over the operators catches
// it.
class Refusal : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <typename... Parts>
[[noreturn]] void Refuse(const Parts&... why) {
  throw Refusal(absl::StrCat(why...));
}

template <typename... Parts>
void Require(bool holds, const Parts&... otherwise) {
  if (!holds) Refuse(otherwise...);
}

// Counts a negative axis from the end.
inline int RequireAxis(int64_t axis, int rank) {
  Require(axis >= -rank && axis < rank, "axis ", axis, " is not one of ", rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

}  // namespace nforge

#endif  // NFORGE_CORE_BASE_REFUSAL_H_
