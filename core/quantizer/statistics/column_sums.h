#ifndef NFORGE_CORE_QUANTIZER_STATISTICS_COLUMN_SUMS_H_
#define NFORGE_CORE_QUANTIZER_STATISTICS_COLUMN_SUMS_H_

#include <cmath>
#include <cstdint>
#include <vector>

#include "core/evaluate/simd/vector_kernels.h"

namespace nforge::core::quantizer {

// Running figures for the columns of a matrix.
struct ColumnSums {
  void Clear(int64_t columns) {
    least.assign(columns, INFINITY);
    most.assign(columns, -INFINITY);
    for (std::vector<float>* zeros : {&sum, &squares, &nonzero}) zeros->assign(columns, 0);
  }

  // The rows lie `step` apart, and go to the columns from `first` on.
  void AddRows(const float* values, int64_t rows, int64_t step, int64_t columns,
               int64_t first = 0) {
    simd::Kernels().add_rows(
        values, rows, step, columns,
        {&least[first], &most[first], &sum[first], &squares[first], &nonzero[first]});
  }

  std::vector<float> least, most, sum, squares, nonzero;
};

}  // namespace nforge::core::quantizer

#endif  // NFORGE_CORE_QUANTIZER_STATISTICS_COLUMN_SUMS_H_
