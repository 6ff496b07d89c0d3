#ifndef NFORGE_CORE_IR_CONSTANT_H_
#define NFORGE_CORE_IR_CONSTANT_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <tuple>
#include <vector>

#include "core/base/cost_limit.h"
#include "core/base/data_type.h"
#include "core/base/permutation.h"
#include "core/base/shared_bytes.h"
#include "core/ir/quant.h"

namespace nforge::core::ir {

// One scale and zero point for a whole constant, or one for each index of an axis.
struct ChannelQuant {
  std::vector<float> scales;
  std::vector<int32_t> zero_points;
};

// A tensor known at compile time: a strided view of shared bytes, which stand for real values
// either directly or through quantization. Views copy nothing, so weights move only once, into
// the model.
class Constant {
 public:
  Constant(DataType type, Shape shape, SharedBytes row_major);

  // A float32 constant.
  static Constant FromReals(Shape shape, std::span<const double> values);
  static Constant Scalar(double value) { return FromReals({1}, std::span(&value, 1)); }

  template <typename T>
  static Constant FromValues(DataType type, Shape shape, std::span<const T> values) {
    CostLimit::Keep(std::ssize(values), sizeof(T));
    const auto* bytes = reinterpret_cast<const char*>(values.data());
    return {type, std::move(shape), SharedBytes(std::string(bytes, values.size_bytes()))};
  }

  DataType type() const { return type_; }
  const Shape& shape() const { return shape_; }
  int64_t bytes() const { return NumElements(shape_) * ByteSize(type_); }

  // Null if the stored values are the real ones.
  const ChannelQuant* quantization() const { return quantization_.get(); }
  // The axis that the quantization runs along, or -1.
  int channel_axis() const { return channel_axis_; }
  // The parameters of an int8 constant that has just one pair.
  std::optional<Quant> int8_quant() const;

  Constant WithQuantization(ChannelQuant quantization, int axis) const;
  Constant WithQuant(Quant quant) const;
  Constant WithoutQuantization() const;

  Constant Transposed(const Permutation& permutation) const;
  Constant Reshaped(const Shape& shape) const;
  Constant Sliced(int axis, int64_t start, int64_t count, int64_t step) const;
  // Repeats axes of size 1. The ranks are equal.
  Constant Expanded(const Shape& shape) const;
  // The opposite: each axis that only repeats has size 1.
  Constant Compact() const;
  bool repeats() const;
  // The axes from the outermost in memory to the innermost.
  Permutation StoredOrder() const;
  // Constants with equal keys store the same values.
  auto ViewKey() const {
    return std::tuple(static_cast<const void*>(data_.data()), type_, shape_, strides_);
  }

  // The same real values, with uint8 storage turned into int8.
  Constant Signed() const;
  // The real values rounded to int8. Stored values that already have these parameters are shared.
  Constant Quantized(Quant quant) const;
  // The finite real values as symmetric int8, with one scale for each index of `axis`, or for -1
  // with a single one. `least_scales` is empty, or has one for each channel.
  Constant QuantizedPerChannel(int axis, std::span<const double> least_scales = {}) const;

  // Marks weights that the compiler rounded, and the graph did not. Views keep the mark.
  Constant AsRounded() const;
  bool is_rounded() const { return is_rounded_; }

  bool IsRowMajor() const;
  // The stored values in row-major order, shared if they already are.
  SharedBytes RowMajor() const;
  // The same, into bytes() bytes at `out`.
  void CopyRowMajor(char* out) const;
  // The real values in row-major order.
  std::vector<double> Reals() const;
  Interval RealRange() const;
  // Whether all stored values of an int8 constant lie in [lo, hi].
  bool StoredWithin(int lo, int hi) const;

 private:
  DataType type_;
  Shape shape_;
  Dims strides_;
  SharedBytes data_;
  std::shared_ptr<const ChannelQuant> quantization_;
  int channel_axis_ = -1;
  bool is_rounded_ = false;
};

}  // namespace nforge::core::ir

#endif  // NFORGE_CORE_IR_CONSTANT_H_
