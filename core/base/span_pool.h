#ifndef NFORGE_CORE_BASE_SPAN_POOL_H_
#define NFORGE_CORE_BASE_SPAN_POOL_H_

#include <algorithm>
#include <span>
#include <vector>

namespace nforge {

// Hands out arrays that stay where they are until the pool is destroyed.
template <typename T>
class SpanPool {
 public:
  std::span<T> Allocate(size_t count) {
    if (blocks_.empty() || blocks_.back().capacity() - blocks_.back().size() < count) {
      blocks_.emplace_back().reserve(std::max<size_t>(count, 1024));
    }
    blocks_.back().resize(blocks_.back().size() + count);
    return std::span(blocks_.back()).last(count);
  }

 private:
  std::vector<std::vector<T>> blocks_;
};

}  // namespace nforge

#endif  // NFORGE_CORE_BASE_SPAN_POOL_H_
