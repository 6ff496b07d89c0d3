#ifndef NFORGE_CORE_BASE_COST_LIMIT_H_
#define NFORGE_CORE_BASE_COST_LIMIT_H_

#include <cstdint>
#include <stdexcept>

namespace nforge {

// A few bytes of a graph can describe gigabytes of constants. While one of these exists, code on
// its thread that is about to allocate in proportion to a shape says so first, and Exceeded is
// thrown if that is out of proportion to the model's real size. docs/api.md has the limits.
//
// It is the compiler's only state outside of arguments. It throws, because a status would have to
// pass through every function that touches a constant.
class CostLimit {
 public:
  class Exceeded : public std::runtime_error {
   public:
    using std::runtime_error::runtime_error;
  };

  explicit CostLimit(int64_t model_bytes);
  CostLimit(const CostLimit&) = delete;
  CostLimit& operator=(const CostLimit&) = delete;
  ~CostLimit();

  // For `count` items that last until the compile ends.
  static void Keep(int64_t count, int64_t bytes_each = 1);
  // For bytes that are soon freed again. They count against the limit on time, not on memory.
  static void Use(int64_t count, int64_t bytes_each = 1);
  // For a compile that starts over, and frees what it had made.
  static void Renew();

 private:
  const int64_t model_bytes_;
  CostLimit* const outer_;
  int64_t kept_ = 0;
  int64_t used_ = 0;
};

}  // namespace nforge

#endif  // NFORGE_CORE_BASE_COST_LIMIT_H_
