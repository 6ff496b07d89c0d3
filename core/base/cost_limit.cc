#include "core/base/cost_limit.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "core/base/shape.h"
#include "core/base/text.h"

namespace nforge {
namespace {

thread_local CostLimit* current = nullptr;

struct Allowance {
  std::string_view what;
  int64_t free_bytes;
  int64_t times_the_model;

  void Check(int64_t spent, int64_t more, int64_t model_bytes) const {
    const int64_t limit = free_bytes + times_the_model * model_bytes;
    if (more <= limit - spent) return;
    throw CostLimit::Exceeded(absl::StrCat(
        "the graph describes far more than it holds: ", what, " would take over ",
        FormatBytes(limit), ", which is ", FormatBytes(free_bytes), " plus ", times_the_model,
        " times the model's size. Look for constants that are expanded or filled to a large shape, "
        "and broadcast them instead"));
  }
};

constexpr Allowance kKept = {"what the compiler makes of it", int64_t{256} << 20, 32};
constexpr Allowance kAtOnce = {"one constant's values", int64_t{128} << 20, 16};
constexpr Allowance kUsed = {"all the passes over its constants", int64_t{1} << 30, 1024};

}  // namespace

CostLimit::CostLimit(int64_t model_bytes)
    : model_bytes_(model_bytes), outer_(std::exchange(current, this)) {}

CostLimit::~CostLimit() { current = outer_; }

void CostLimit::Keep(int64_t count, int64_t bytes_each) {
  if (current == nullptr) return;
  const int64_t bytes = NumElements({count, bytes_each});
  kKept.Check(current->kept_, bytes, current->model_bytes_);
  current->kept_ += bytes;
}

void CostLimit::Use(int64_t count, int64_t bytes_each) {
  if (current == nullptr) return;
  const int64_t bytes = NumElements({count, bytes_each});
  kAtOnce.Check(0, bytes, current->model_bytes_);
  kUsed.Check(current->used_, bytes, current->model_bytes_);
  current->used_ += bytes;
}

void CostLimit::Renew() {
  if (current != nullptr) current->kept_ = current->used_ = 0;
}

}  // namespace nforge
