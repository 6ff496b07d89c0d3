#ifndef NFORGE_CORE_EVALUATE_SIMD_VECTOR_KERNELS_H_
#define NFORGE_CORE_EVALUATE_SIMD_VECTOR_KERNELS_H_

#include <cstdint>
#include <span>

namespace nforge::core::simd {

// The loops that take the evaluator's time. Each is compiled for several instruction sets, and
// gives the same bits on all: sums are taken in one order, and a multiply-add always rounds once.

// Columns are packed, and parameters are padded, in groups of this many.
inline constexpr int kPanel = 16;

// A factor as TFLite's integer kernels apply it: a shift to the left, a fraction in Q31, and a
// rounding shift to the right.
struct FixedScale {
  int32_t fraction = 0;
  int32_t left = 0;
  int32_t right = 0;
};

// What turns a filter's sums into its results. The arrays have an entry for each column.
template <typename T>
struct Epilogue;
template <>
struct Epilogue<float> {
  const float* bias;
  float least, most;
};
template <>
struct Epilogue<int8_t> {
  const int32_t *bias, *fraction, *left, *right;
  int32_t zero_point, least, most;
};

// A convolution or a matrix product. A row's operands lie in several runs of the input.
//
// Float weights are [panel][run][element][kPanel]. For int8 the input holds each value plus 128,
// and the weights are [panel][run][element / 4][kPanel][4], with zeros where a run has ended.
template <typename T>
struct Product {
  const T* input;
  // For each row, where it starts in the input and in the output.
  std::span<const int32_t> input_rows, output_rows;
  // Where each run starts within a row.
  std::span<const int32_t> runs;
  int64_t run_length;
  const T* weights;
  int64_t columns;
  // For int8, a term for each row, or null.
  const int32_t* row_terms;
  Epilogue<T> epilogue;
  T* output;
};

// One row of a depthwise convolution's result.
template <typename T, typename Weight>
struct DepthwiseRow {
  const T* input;
  // Where each tap lies from a window's start, and how far apart the windows are.
  std::span<const int32_t> taps;
  int64_t step;
  // [tap][channels, padded]. An int8 weight is in the low 16 bits, with zeros above.
  const Weight* weights;
  int64_t width, channels;
  Epilogue<T> epilogue;
  T* output;
};

// An operand of an elementwise loop: `count` values, or with a step of 0 one value for all.
template <typename T>
struct Run {
  const T* values;
  int step;
};

enum class Unary : uint8_t {
  kAbs,
  kErf,
  kExp,
  kGelu,
  kGeluByTanh,
  kHardSwish,
  kNeg,
  kRsqrt,
  kSigmoid,
  kSqrt,
  kSquare,
  kTanh
};
enum class Binary : uint8_t { kAdd, kDiv, kMaximum, kMinimum, kMul, kPrelu, kSub };

// For a sum, each operand is scaled by its own factor first. A product has none.
struct Int8Arithmetic {
  bool multiplies = false;
  int32_t zero_points[2] = {};
  FixedScale scales[2];
  // -1 to subtract.
  int32_t sign = 1;
  FixedScale result_scale;
  int32_t zero_point = 0, least = 0, most = 0;
};

// Running figures of some columns of a matrix.
struct ColumnSums {
  float *least, *most, *sum, *squares, *nonzero;
};

struct VectorKernels {
  void (*multiply_floats)(const Product<float>&);
  void (*multiply_int8)(const Product<int8_t>&);
  void (*depthwise_floats)(const DepthwiseRow<float, float>&);
  void (*depthwise_int8)(const DepthwiseRow<int8_t, int32_t>&);
  void (*unary)(Unary, const float* in, int64_t count, float* out);
  void (*binary)(Binary, Run<float> a, Run<float> b, int64_t count, float least, float most,
                 float* out);
  void (*int8_arithmetic)(const Int8Arithmetic&, Run<int8_t> a, Run<int8_t> b, int64_t count,
                          int8_t* out);
  float (*sum)(const float* in, int64_t count);
  void (*softmax)(const float* in, int64_t count, float beta, float* out);
  // Divides by the scale, and rounds a half away from zero.
  void (*quantize)(const float* in, int64_t count, float scale, int32_t zero_point, int8_t* out);
  // Adds `rows` rows that lie `step` apart. A NaN shows in the sum.
  void (*add_rows)(const float* in, int64_t rows, int64_t step, int64_t columns, const ColumnSums&);
};

// Those for the best instruction set that the processor has.
const VectorKernels& Kernels();

}  // namespace nforge::core::simd

#endif  // NFORGE_CORE_EVALUATE_SIMD_VECTOR_KERNELS_H_
