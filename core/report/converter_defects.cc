#include "core/report/converter_defects.h"

namespace nforge::core {
namespace {

using enum ir::OpKind;

// The smallest failing cases: PRELU of (1, 43, 183); a kernel of 4096 x 1; a filter of 32 x 24 x
// 80; a transposed convolution of (16, 8, 32, 64).
constexpr int64_t kLargePrelu = int64_t{43} * 183;
constexpr int64_t kLongKernel = 4096;
constexpr int64_t kLargeFilter = int64_t{32} * 24 * 80;
constexpr int64_t kLargeTransposedInput = int64_t{16} * 8 * 32 * 64;

bool RepeatsRows(const Shape& operand, const Shape& out) {
  return operand != out && NumElements(operand) > 1 && operand.back() == out.back();
}

}  // namespace

std::optional<ConverterDefect> FindConverterDefect(const ir::Program& model, const ir::Op& op) {
  const Shape& in = model.shape(op.inputs.front());
  const Shape& out = model.shape(op.output);
  if (op.kind == kPrelu && NumElements(out) >= kLargePrelu) {
    return ConverterDefect{
        "defect_prelu",
        "gives wrong PRELU results on some tensors of this size, such as (36, 409)"};
  }
  if ((op.kind == kMaximum || op.kind == kMinimum) &&
      (RepeatsRows(in, out) || RepeatsRows(model.shape(op.inputs[1]), out))) {
    return ConverterDefect{"defect_min_max",
                           "fails on some MAXIMUM and MINIMUM operators that broadcast a row, such "
                           "as (4,) with (4, 4)"};
  }
  if (op.kind == kFullyConnected && op.filter->weights.channel_axis() >= 0) {
    return ConverterDefect{"unattested_form",
                           "is not known to take FULLY_CONNECTED with a scale for each channel"};
  }
  if (op.kind == kAveragePool && op.window.same) {
    return ConverterDefect{"unattested_form",
                           "is not known to take an average pool that leaves its padding out"};
  }
  if (op.kind != kConv && op.kind != kTransposeConv) return std::nullopt;
  const auto [height, width] = op.window.size;
  if (std::max(height, width) >= kLongKernel || height * width * in[3] >= kLargeFilter ||
      (op.kind == kTransposeConv && NumElements(in) >= kLargeTransposedInput)) {
    return ConverterDefect{"defect_large_convolution",
                           "gives wrong results for some convolutions as large as this"};
  }
  if (op.kind == kTransposeConv && op.window.stride == ir::Pair{2, 2} &&
      std::min(height, width) >= 7) {
    return ConverterDefect{
        "defect_large_convolution",
        "gives wrong results for some strided transposed convolutions with a kernel of 7 x 7"};
  }
  return std::nullopt;
}

}  // namespace nforge::core
