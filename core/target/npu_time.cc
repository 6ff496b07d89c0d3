#include "core/target/npu_time.h"

#include <algorithm>

namespace nforge::core {

double LayerCycles(const Target& target, int64_t results, int64_t macs) {
  constexpr double kToStart = 9770, kForLaneOfResults = 4.3;
  const auto lanes = static_cast<double>(std::max<int64_t>(target.lanes, 1));
  return kToStart + kForLaneOfResults * static_cast<double>(results) / lanes +
         static_cast<double>(macs) / (lanes * lanes);
}

double EstimateSeconds(const Target& target, const ir::Program& model, const ir::Op& op) {
  if (target.clock_hz == 0 || op.kind == ir::OpKind::kReshape) return 0;
  // Channels come in whole lanes.
  const auto padded = [&](int64_t count, ir::TensorId id) {
    const int64_t channels = model.shape(id).empty() ? 1 : model.shape(id).back();
    return NumElements({count / channels, CeilDiv(channels, target.lanes), target.lanes});
  };
  int64_t macs = padded(CountMacs(model, op), op.output);
  if (op.kind != ir::OpKind::kDepthwiseConv) macs = padded(macs, op.inputs[0]);
  return LayerCycles(target, padded(NumElements(model.shape(op.output)), op.output), macs) /
         target.clock_hz;
}

}  // namespace nforge::core
