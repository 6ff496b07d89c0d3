#include <algorithm>

#include "core/passes/expand/expand.h"

namespace nforge::core {

void LimitRescaling(ir::Program& model) {
  // From any zero point, 255 steps reach either end.
  constexpr double kSaturating = 255.5;
  for (ir::Op& op : model.ops) {
    if (!op.filter) continue;
    const float input = model.quant(op.inputs[0]).scale;
    const auto most = static_cast<float>(kSaturating * model.quant(op.output).scale / input);
    const ir::Constant &weights = *model.constant(op.inputs[1]),
                       &bias = *model.constant(op.inputs[2]);
    if (std::ranges::max(weights.quantization()->scales) <= most) continue;
    ir::ChannelQuant of_weights = *weights.quantization();
    for (float& scale : of_weights.scales) scale = std::min(scale, most);
    ir::ChannelQuant of_bias = of_weights;
    for (float& scale : of_bias.scales) scale *= input;
    op.inputs[1] =
        model.AddConstant(weights.WithQuantization(std::move(of_weights), weights.channel_axis()));
    op.inputs[2] = model.AddConstant(bias.WithQuantization(std::move(of_bias), 0));
  }
}

}  // namespace nforge::core
