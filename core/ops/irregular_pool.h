#ifndef NFORGE_CORE_OPS_IRREGULAR_POOL_H_
#define NFORGE_CORE_OPS_IRREGULAR_POOL_H_

#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/ir/builder.h"

namespace nforge::core {

// Windows of one size at a regular distance, along one axis.
struct WindowRun {
  int64_t start = 0;
  int64_t size = 1;
  int64_t stride = 1;
  int64_t count = 1;
};

// Groups `count` windows, each given as [begin, end), into runs. Nothing if that takes too many.
std::optional<std::vector<WindowRun>> FindWindowRuns(int64_t count, int64_t max_runs,
                                                     absl::FunctionRef<ir::Pair(int64_t)> window);

// A pool whose windows differ in size: a plain pool on a slice for each pair of runs, concatenated.
ir::TensorId PoolByRuns(ir::Builder& builder, ir::OpKind kind, ir::TensorId x,
                        const std::vector<WindowRun>& rows, const std::vector<WindowRun>& columns);

}  // namespace nforge::core

#endif  // NFORGE_CORE_OPS_IRREGULAR_POOL_H_
