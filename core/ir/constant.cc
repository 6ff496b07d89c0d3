#include "core/ir/constant.h"

#include <bit>
#include <cstring>
#include <utility>

#include "core/base/cost_limit.h"
#include "core/base/strided_copy.h"

namespace nforge::core::ir {
namespace {

double HalfToDouble(uint16_t bits) {
  const int exponent = bits >> 10 & 0x1F, fraction = bits & 0x3FF;
  double magnitude = std::ldexp(fraction + (exponent > 0 ? 1024 : 0), std::max(exponent, 1) - 25);
  if (exponent == 0x1F) magnitude = fraction == 0 ? kInfinity : std::nan("");
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

template <typename T, typename Convert = std::identity>
void Load(const char* bytes, std::vector<double>& values, Convert convert = {}) {
  for (double& value : values) {
    T stored;
    std::memcpy(&stored, bytes, sizeof stored);  // The bytes may be unaligned.
    value = static_cast<double>(convert(stored));
    bytes += sizeof stored;
  }
}

void LoadStored(DataType type, const char* bytes, std::vector<double>& values) {
  switch (type) {
    case DataType::kUnspecified:
    case DataType::kBool:
    case DataType::kUint8:
      return Load<uint8_t>(bytes, values);
    case DataType::kInt8:
      return Load<int8_t>(bytes, values);
    case DataType::kInt16:
      return Load<int16_t>(bytes, values);
    case DataType::kInt32:
      return Load<int32_t>(bytes, values);
    case DataType::kInt64:
      return Load<int64_t>(bytes, values);
    case DataType::kFloat16:
      return Load<uint16_t>(bytes, values, HalfToDouble);
    case DataType::kBfloat16:
      return Load<uint16_t>(bytes, values,
                            [](uint32_t bits) { return std::bit_cast<float>(bits << 16); });
    case DataType::kFloat32:
      return Load<float>(bytes, values);
    case DataType::kFloat64:
      return Load<double>(bytes, values);
  }
}

}  // namespace

Constant::Constant(DataType type, Shape shape, SharedBytes row_major)
    : type_(type),
      shape_(std::move(shape)),
      strides_(ContiguousStrides(shape_)),
      data_(std::move(row_major)) {}

Constant Constant::FromReals(Shape shape, std::span<const double> values) {
  const std::vector<float> floats(values.begin(), values.end());
  return FromValues<float>(DataType::kFloat32, std::move(shape), floats);
}

std::optional<Quant> Constant::int8_quant() const {
  if (type_ != DataType::kInt8 || !quantization_ || channel_axis_ >= 0) return std::nullopt;
  return Quant{quantization_->scales[0], quantization_->zero_points[0]};
}

Constant Constant::WithQuantization(ChannelQuant quantization, int axis) const {
  Constant result = *this;
  CostLimit::Keep(std::ssize(quantization.scales), sizeof(float) + sizeof(int32_t));
  result.channel_axis_ = quantization.scales.size() == 1 ? -1 : axis;
  result.quantization_ = std::make_shared<const ChannelQuant>(std::move(quantization));
  return result;
}

Constant Constant::WithQuant(Quant quant) const {
  return WithQuantization({{quant.scale}, {quant.zero_point}}, -1);
}

Constant Constant::WithoutQuantization() const {
  Constant result = *this;
  result.quantization_ = nullptr;
  result.channel_axis_ = -1;
  return result;
}

Constant Constant::Transposed(const Permutation& permutation) const {
  Constant result = *this;
  result.shape_ = Permute(shape_, permutation);
  result.strides_ = Permute(strides_, permutation);
  if (channel_axis_ >= 0)
    result.channel_axis_ = static_cast<int>(Inverse(permutation)[channel_axis_]);
  return result;
}

Constant Constant::Reshaped(const Shape& shape) const {
  if (shape == shape_) return *this;
  int axis = -1;
  if (channel_axis_ >= 0) {
    const int64_t outer = Product(shape_, 0, channel_axis_);
    for (int i = 0; i < Rank(shape); ++i) {
      if (shape[i] == shape_[channel_axis_] && Product(shape, 0, i) == outer) axis = i;
    }
    if (axis < 0) return FromReals(shape, Reals());
  }
  Constant result = *this;
  result.shape_ = shape;
  result.channel_axis_ = axis;
  // Floats are yet to be read many times over, which is quicker in order.
  const bool stays_view = repeats() || (!IsRowMajor() && !IsFloat(type_));
  if (std::optional<Dims> strides =
          stays_view ? ReshapedStrides(shape_, strides_, shape) : std::nullopt) {
    result.strides_ = *std::move(strides);
    return result;
  }
  result.strides_ = ContiguousStrides(shape);
  if (!IsRowMajor()) CostLimit::Keep(bytes());
  result.data_ = RowMajor();
  return result;
}

Constant Constant::Sliced(int axis, int64_t start, int64_t count, int64_t step) const {
  Constant result = *this;
  result.data_ = data_.Slice(start * strides_[axis] * ByteSize(type_));
  result.shape_[axis] = count;
  if (count > 1) result.strides_[axis] *= step;
  if (axis != channel_axis_) return result;
  ChannelQuant channels;
  for (int64_t i = 0; i < count; ++i) {
    channels.scales.push_back(quantization_->scales[start + i * step]);
    channels.zero_points.push_back(quantization_->zero_points[start + i * step]);
  }
  return result.WithQuantization(std::move(channels), axis);
}

Constant Constant::Expanded(const Shape& shape) const {
  Constant result = *this;
  for (int axis = 0; axis < Rank(shape); ++axis) {
    if (shape_[axis] != shape[axis]) result.strides_[axis] = 0;
  }
  result.shape_ = shape;
  return result;
}

bool Constant::repeats() const {
  for (int axis = 0; axis < Rank(shape_); ++axis) {
    if (strides_[axis] == 0 && shape_[axis] > 1 && axis != channel_axis_) return true;
  }
  return false;
}

Constant Constant::Compact() const {
  Constant result = *this;
  for (int axis = 0; axis < Rank(shape_); ++axis) {
    if (strides_[axis] == 0 && axis != channel_axis_)
      result.shape_[axis] = std::min<int64_t>(shape_[axis], 1);
  }
  return result;
}

Constant Constant::Signed() const {
  if (type_ != DataType::kUint8 || !quantization_) return *this;
  if (repeats()) return Compact().Signed().Expanded(shape_);
  CostLimit::Keep(NumElements(shape_));
  std::string bytes(RowMajor().view());
  for (char& byte : bytes) byte = static_cast<char>(byte ^ 0x80);
  ChannelQuant shifted = *quantization_;
  for (int32_t& zero_point : shifted.zero_points) zero_point -= 128;
  return Constant(DataType::kInt8, shape_, SharedBytes(std::move(bytes)))
      .WithQuantization(std::move(shifted), channel_axis_);
}

Constant Constant::Quantized(Quant quant) const {
  if (int8_quant() == quant) return *this;
  if (repeats()) return Compact().Quantized(quant).Expanded(shape_);
  std::vector<int8_t> stored;
  for (const double real : Reals()) stored.push_back(quant.Stored(real));
  return FromValues<int8_t>(DataType::kInt8, shape_, stored).WithQuant(quant);
}

Constant Constant::QuantizedPerChannel(int axis, std::span<const double> least_scales) const {
  const std::vector<double> reals = Reals();
  const size_t channels = axis < 0 ? 1 : shape_[axis];
  const size_t inner = Product(shape_, axis + 1, Rank(shape_));
  // Each channel gets a scale, a zero point and a bias, here and in the model.
  CostLimit::Keep(static_cast<int64_t>(channels), 32);
  std::vector<double> largest(channels);
  // Calls `visit` for each run of elements that are of one channel.
  const auto for_each_run = [&](auto visit) {
    for (size_t first = 0, channel = 0; first < reals.size();
         first += inner, channel = channel + 1 < channels ? channel + 1 : 0)
      visit(channel, first, first + inner);
  };
  for_each_run([&](size_t channel, size_t first, size_t end) {
    for (size_t i = first; i < end; ++i)
      largest[channel] = std::max(largest[channel], std::abs(reals[i]));
  });
  // A channel of zeros takes the finest scale of the others, at which its bias loses the least.
  const double negligible = std::max(std::ranges::max(largest) * 0x1p-40, 1e-30);
  double finest = kInfinity;
  for (const double value : largest) finest = value > negligible ? std::min(finest, value) : finest;
  ChannelQuant quant = {{}, std::vector<int32_t>(channels)};
  for (size_t i = 0; i < channels; ++i) {
    const double own = std::max(largest[i], std::isinf(finest) ? 0x1p-20 : finest) / 127;
    quant.scales.push_back(
        static_cast<float>(least_scales.empty() ? own : std::max(own, least_scales[i])));
  }
  // Rounding takes about twice as long as reading.
  for (int i = 0; i < 2; ++i) CostLimit::Use(std::ssize(reals), sizeof(double));
  std::vector<int8_t> stored(reals.size());
  for_each_run([&](size_t channel, size_t first, size_t end) {
    for (size_t i = first; i < end; ++i)
      stored[i] = Quant{quant.scales[channel], 0}.Stored(reals[i]);
  });
  return FromValues<int8_t>(DataType::kInt8, shape_, stored)
      .WithQuantization(std::move(quant), axis);
}

Constant Constant::AsRounded() const {
  Constant result = *this;
  result.is_rounded_ = true;
  return result;
}

Permutation Constant::StoredOrder() const {
  Permutation order = IdentityPermutation(Rank(shape_));
  std::ranges::stable_sort(order, std::greater(), [this](int64_t axis) { return strides_[axis]; });
  return order;
}

bool Constant::IsRowMajor() const {
  int64_t expected = 1;
  for (int axis = Rank(shape_) - 1; axis >= 0; --axis) {
    if (shape_[axis] != 1 && strides_[axis] != expected) return false;
    expected *= shape_[axis];
  }
  return true;
}

void Constant::CopyRowMajor(char* out) const {
  if (IsRowMajor()) {
    std::copy_n(data_.data(), bytes(), out);
  } else {
    StridedCopy(data_.data(), shape_, strides_, ByteSize(type_), out);
  }
}

SharedBytes Constant::RowMajor() const {
  if (IsRowMajor()) return data_.Slice(0, bytes());
  CostLimit::Use(bytes());
  const auto size = static_cast<size_t>(bytes());
  std::shared_ptr<char[]> copy = std::make_shared_for_overwrite<char[]>(size);
  CopyRowMajor(copy.get());
  const std::string_view view(copy.get(), size);
  return {std::move(copy), view};
}

std::vector<double> Constant::Reals() const {
  CostLimit::Use(NumElements(shape_), sizeof(double));
  std::vector<double> values(NumElements(shape_));
  LoadStored(type_, RowMajor().data(), values);
  if (!quantization_) return values;
  const int64_t run = Product(shape_, channel_axis_ + 1, Rank(shape_));
  size_t channel = 0;
  for (auto value = values.begin(); value != values.end();) {
    const double scale = quantization_->scales[channel];
    const double zero_point = quantization_->zero_points[channel];
    for (int64_t i = 0; i < run; ++i, ++value) *value = (*value - zero_point) * scale;
    if (++channel == quantization_->scales.size()) channel = 0;
  }
  return values;
}

Interval Constant::RealRange() const {
  if (repeats()) return Compact().RealRange();
  Interval range = Interval::Empty();
  for (const double real : Reals()) {
    if (std::isnan(real)) return {};
    range = range.Union({real, real});
  }
  return range;
}

bool Constant::StoredWithin(int lo, int hi) const {
  if (lo <= -128 && hi >= 127) return true;
  if (repeats()) return Compact().StoredWithin(lo, hi);
  // The order does not matter here, and this one spares a transposed view its copy.
  Permutation memory_order = IdentityPermutation(Rank(shape_));
  std::ranges::sort(memory_order,
                    [this](int64_t a, int64_t b) { return strides_[a] > strides_[b]; });
  const SharedBytes stored = Transposed(memory_order).RowMajor();
  CostLimit::Use(bytes());
  for (int outside = -128; outside <= 127; ++outside) {
    if (outside >= lo && outside <= hi) continue;
    if (stored.view().find(static_cast<char>(outside)) != std::string_view::npos) return false;
  }
  return true;
}

}  // namespace nforge::core::ir
