#include <algorithm>
#include <map>
#include <utility>

#include "core/quantizer/rewrites/rewrites.h"

namespace nforge::core::quantizer {

void SinkTransposes(FloatModel& model) {
  RemoveCopies(model);
  // The channels-first image that each channels-last one was made of.
  std::map<TensorId, TensorId> images;
  Rewrite(model, [&](ir::Builder& b, const Op& op, int) {
    if (op.kind == kTranspose && op.axes == ChannelsLast()) images[op.output] = op.inputs[0];
    const auto is_movable = [&](TensorId id) {
      return images.contains(id) || b.constant(id) != nullptr;
    };
    const bool passes = IsPointwise(op.kind) || op.kind == kConcat || op.kind == kPad ||
                        op.kind == kSlice || IsReduction(op.kind);
    if (!passes || !std::ranges::all_of(op.inputs, is_movable) ||
        std::ranges::none_of(op.inputs, [&](TensorId id) { return images.contains(id); }))
      return -1;
    const Permutation back = Inverse(ChannelsLast());
    Op inner = op;
    for (TensorId& input : inner.inputs)
      input = images.contains(input) ? images[input] : b.Transpose(input, back);
    for (int64_t& axis : inner.axes) axis = ChannelsLast()[axis];
    std::ranges::sort(inner.axes);
    if (!op.offsets.empty()) inner.offsets = Permute(op.offsets, back);
    return b.Transpose(
        images[op.output] = b.Add(std::move(inner), Permute(b.shape(op.output), back)),
        ChannelsLast());
  });
  RemoveCopies(model);
}

}  // namespace nforge::core::quantizer
