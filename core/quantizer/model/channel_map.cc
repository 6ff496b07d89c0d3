#include "core/quantizer/model/channel_map.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/base/strided_copy.h"

namespace nforge::core::quantizer {
namespace {

constexpr int64_t kMaxNumbers = 1 << 16, kMaxSpread = 1 << 22;

std::vector<int> Gathered(const int* first, const Shape& shape, const Dims& strides) {
  CostLimit::Use(NumElements(shape), sizeof(int));
  std::vector<int> numbers(NumElements(shape));
  StridedCopy(reinterpret_cast<const char*>(first), shape, strides, sizeof(int),
              reinterpret_cast<char*>(numbers.data()));
  return numbers;
}

}  // namespace

ChannelMap ChannelMap::Along(const Shape& whole, int axis, int first) {
  Shape shape(whole.size(), 1);
  std::vector<int> numbers(shape[axis] = whole[axis]);
  std::iota(numbers.begin(), numbers.end(), first);
  return {whole, shape, std::move(numbers)};
}

Dims ChannelMap::Strides() const {
  Dims strides = ContiguousStrides(shape_);
  for (int axis = 0; axis < Rank(shape_); ++axis) strides[axis] *= shape_[axis] > 1 ? 1 : 0;
  return strides;
}

std::vector<int> ChannelMap::Spread(const Shape& shape) const {
  return Gathered(numbers_.data(), shape, Strides());
}

std::optional<std::vector<int>> ChannelMap::OnlyAlong(int axis) const {
  if (shape_[axis] != std::ssize(numbers_)) return std::nullopt;
  return shape_[axis] == whole_[axis] ? numbers_ : std::vector(whole_[axis], numbers_[0]);
}

std::optional<ChannelMap> ChannelMap::Viewing(const int* first, const Shape& whole,
                                              const Dims& strides) {
  Shape shape = whole;
  for (int axis = 0; axis < Rank(shape); ++axis) shape[axis] = strides[axis] == 0 ? 1 : shape[axis];
  if (NumElements(shape) > kMaxSpread) return std::nullopt;
  std::vector<int> numbers = Gathered(first, shape, strides);
  for (int axis = 0; axis < Rank(shape); ++axis) {
    const int64_t inner = Product(shape, axis + 1, Rank(shape));
    bool repeats = shape[axis] > 1;
    for (int64_t i = 0; repeats && i < std::ssize(numbers); ++i)
      repeats = i / inner % shape[axis] == 0 || numbers[i] == numbers[i - inner];
    if (!repeats) continue;
    const Dims own = ContiguousStrides(shape);
    shape[axis] = 1;
    numbers = Gathered(numbers.data(), shape, own);
  }
  if (std::ssize(numbers) > kMaxNumbers) return std::nullopt;
  return ChannelMap(whole, shape, std::move(numbers));
}

std::optional<ChannelMap> ChannelMap::Moved(const Op& op, const Shape& out) const {
  const Dims strides = Strides();
  if (op.kind == kTranspose) return Viewing(numbers_.data(), out, Permute(strides, op.axes));
  if (op.kind == kSlice)
    return Viewing(numbers_.data() + std::inner_product(strides.begin(), strides.end(),
                                                        op.offsets.begin(), int64_t{0}),
                   out, strides);
  if (const std::optional<Dims> viewed = ReshapedStrides(whole_, strides, out))
    return Viewing(numbers_.data(), out, *viewed);
  if (NumElements(whole_) > kMaxSpread) return std::nullopt;
  return Viewing(Spread(whole_).data(), out, ContiguousStrides(out));
}

std::optional<ChannelMap> ChannelMap::Joined(std::span<const ChannelMap> parts, int axis,
                                             const Shape& out) {
  Shape shape(out.size(), 1);
  for (const ChannelMap& part : parts)
    std::ranges::transform(shape, part.shape_, shape.begin(), std::ranges::max);
  shape[axis] = out[axis];
  if (NumElements(shape) > kMaxNumbers) return std::nullopt;
  std::vector<int> numbers(NumElements(shape));
  const int64_t row = Product(shape, axis, Rank(shape));
  int64_t offset = 0;
  for (const ChannelMap& part : parts) {
    Shape own = shape;
    own[axis] = part.whole_[axis];
    const std::vector<int> spread = part.Spread(own);
    const int64_t run = Product(own, axis, Rank(own));
    for (int64_t i = 0; i < std::ssize(spread); ++i)
      numbers[i / run * row + offset + i % run] = spread[i];
    offset += run;
  }
  const ChannelMap joined(out, shape, std::move(numbers));
  return Viewing(joined.numbers_.data(), out, joined.Strides());
}

}  // namespace nforge::core::quantizer
