#include "core/ops/irregular_pool.h"

namespace nforge::core {

std::optional<std::vector<WindowRun>> FindWindowRuns(int64_t count, int64_t max_runs,
                                                     absl::FunctionRef<ir::Pair(int64_t)> window) {
  constexpr int64_t kMaxWindows = int64_t{1} << 16;
  if (count > kMaxWindows) return std::nullopt;
  std::vector<WindowRun> runs;
  for (int64_t i = 0; i < count; ++i) {
    const auto [begin, end] = window(i);
    if (!runs.empty() && runs.back().size == end - begin) {
      WindowRun& run = runs.back();
      if (run.count == 1 && begin > run.start) run.stride = begin - run.start;
      if (begin == run.start + run.count * run.stride) {
        ++run.count;
        continue;
      }
    }
    if (std::ssize(runs) == max_runs) return std::nullopt;
    runs.push_back({.start = begin, .size = end - begin});
  }
  return runs;
}

ir::TensorId PoolByRuns(ir::Builder& builder, ir::OpKind kind, ir::TensorId x,
                        const std::vector<WindowRun>& rows, const std::vector<WindowRun>& columns) {
  const auto cut = [&builder](ir::TensorId from, int axis, const WindowRun& run) {
    return builder.Slice(from, axis, run.start, (run.count - 1) * run.stride + run.size);
  };
  const Shape in = builder.shape(x);
  std::vector<ir::TensorId> bands;
  for (const WindowRun& row : rows) {
    const ir::TensorId band = cut(x, 2, row);
    std::vector<ir::TensorId> pieces;
    pieces.reserve(columns.size());
    for (const WindowRun& column : columns) {
      pieces.push_back(
          builder.Add({.kind = kind,
                       .inputs = {cut(band, 3, column)},
                       .window = {{row.size, column.size}, {row.stride, column.stride}}},
                      {in[0], in[1], row.count, column.count}));
    }
    bands.push_back(builder.Concat(pieces, 3));
  }
  return builder.Concat(bands, 2);
}

}  // namespace nforge::core
