#ifndef NFORGE_CORE_QUANTIZER_MODEL_CHANNEL_MAP_H_
#define NFORGE_CORE_QUANTIZER_MODEL_CHANNEL_MAP_H_

#include <optional>
#include <span>
#include <vector>

#include "core/quantizer/model/float_model.h"

namespace nforge::core::quantizer {

// A number for each element of a tensor, such as that of its channel. It is stored only along the
// axes where it varies.
class ChannelMap {
 public:
  // The same number throughout.
  ChannelMap(const Shape& whole, int number)
      : ChannelMap(whole, Shape(whole.size(), 1), {number}) {}
  // Numbers that count up from `first` along one axis.
  static ChannelMap Along(const Shape& whole, int axis, int first);

  // 1 on the axes along which the numbers repeat.
  const Shape& shape() const { return shape_; }
  const std::vector<int>& numbers() const { return numbers_; }

  void Renumber(absl::FunctionRef<int(int)> number_for) {
    for (int& number : numbers_) number = number_for(number);
  }

  // In row-major order of a shape that shape() broadcasts to.
  std::vector<int> Spread(const Shape& shape) const;
  // One for each index of `axis`. Nothing if they vary along another.
  std::optional<std::vector<int>> OnlyAlong(int axis) const;

  // For a tensor of another shape, with the same sizes where the numbers vary.
  ChannelMap Over(const Shape& whole) const { return {whole, shape_, numbers_}; }
  // After a kReshape, kTranspose or kSlice. Nothing if that would take too many numbers.
  std::optional<ChannelMap> Moved(const Op& op, const Shape& out) const;
  static std::optional<ChannelMap> Joined(std::span<const ChannelMap> parts, int axis,
                                          const Shape& out);

 private:
  ChannelMap(Shape whole, Shape shape, std::vector<int> numbers)
      : whole_(std::move(whole)), shape_(std::move(shape)), numbers_(std::move(numbers)) {}
  // Element i of `whole` has the number at `first` plus its strides.
  static std::optional<ChannelMap> Viewing(const int* first, const Shape& whole,
                                           const Dims& strides);
  Dims Strides() const;

  Shape whole_, shape_;
  std::vector<int> numbers_;
};

}  // namespace nforge::core::quantizer

#endif  // NFORGE_CORE_QUANTIZER_MODEL_CHANNEL_MAP_H_
