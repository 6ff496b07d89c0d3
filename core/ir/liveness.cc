#include "core/ir/liveness.h"

#include <numeric>

namespace nforge::core::ir {

void Liveness::Read(int buffer, int step) {
  Lifetime& life = lifetimes_[buffer];
  if (life.first > step) life.first = -1;
  life.last = std::max(life.last, step);
}

std::vector<int64_t> Liveness::BytesAtEachStep() const {
  std::vector<int64_t> bytes(steps_ + 1);
  for (const Lifetime& life : lifetimes_) {
    const int first = std::max(life.first, 0), last = std::min(life.last, steps_ - 1);
    if (first > last) continue;
    bytes[first] += life.bytes;
    bytes[last + 1] -= life.bytes;
  }
  std::partial_sum(bytes.begin(), bytes.end(), bytes.begin());
  bytes.pop_back();
  return bytes;
}

}  // namespace nforge::core::ir
