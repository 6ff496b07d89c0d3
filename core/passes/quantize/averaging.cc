#include "core/passes/quantize/averaging.h"

#include <utility>
#include <vector>

namespace nforge::core {

using enum ir::OpKind;

constexpr int64_t kMaxRun = 256;
constexpr int64_t kMaxGroups = 16;

std::optional<AveragingConvolution> AveragingConvolution::Plan(const ir::Op& op, const Shape& in,
                                                               const Shape& out,
                                                               const Target& target) {
  AveragingConvolution plan;
  plan.out_ = out;
  if (op.kind == kAveragePool) {
    if (op.window.same) return std::nullopt;
    plan.order_ = IdentityPermutation(4);
    plan.image_ = in;
    plan.window_ = op.window;
  } else {
    for (int axis = 0; axis < Rank(in); ++axis) {
      if (std::ranges::count(op.axes, axis) == 0) plan.order_.push_back(axis);
    }
    const int kept = Rank(plan.order_), rank = Rank(in), batch = kept > 1 ? 1 : 0;
    plan.order_.insert(plan.order_.end(), op.axes.begin(), op.axes.end());
    const Shape moved = Permute(in, plan.order_);
    plan.image_ = {Product(moved, 0, batch), Product(moved, batch, kept),
                   Product(moved, kept, rank - 1), moved.back()};
    plan.window_.size = {plan.image_[2], plan.image_[3]};
  }
  ir::Pair& size = plan.window_.size;
  const auto fits = [&] {
    return std::max(size[0], size[1]) <= target.max_window &&
           target.FilterVolume(size[0], size[1], plan.group_) <= target.max_filter_volume;
  };
  const int64_t channels = plan.group_ = plan.image_[1], lanes = target.macs_per_pipe;
  for (int64_t groups = 2; groups <= kMaxGroups && !fits(); ++groups)
    plan.group_ = CeilDiv(channels, groups * lanes) * lanes;
  if (!fits()) plan.group_ = channels;
  if (!fits() && op.kind != kSum && size[0] > 1 && size[1] == plan.image_[3]) {
    const int64_t width = std::exchange(size[1], 1);
    plan.run_ = width;
    for (int64_t run = 3; run <= std::min(width / 2, kMaxRun) && plan.run_ == width; ++run) {
      // A short even run gives many exact halves, which all round the same way.
      if (width % run != 0 || (run % 2 == 0 && run < 16)) continue;
      size[1] = width / run;
      if (fits()) plan.run_ = run;
    }
    size[1] = width / plan.run_;
  }
  if (op.kind != kSum) plan.weight_ = 1 / static_cast<double>(size[0] * size[1]);
  return fits() ? std::optional(plan) : std::nullopt;
}

bool AveragingConvolution::BreaksTiesBetter(const ir::Op& op, ir::Quant quant) {
  const int64_t count = op.window.size[0] * op.window.size[1];
  if (op.kind != kAveragePool || op.is_verbatim || count % 2 != 0 || count > 8 ||
      quant.zero_point == 0)
    return false;
  const double excess = static_cast<double>(1 / quant.scale) * quant.scale - 1;
  return excess > 0x1p-25;
}

ir::TensorId AveragingConvolution::Build(ir::Builder& builder, ir::TensorId x,
                                         ir::Quant quant) const {
  ir::Program& program = builder.program();
  const ir::Quant input_quant = program.quant(x);
  const auto with = [&program](ir::TensorId id, ir::Quant parameters) {
    program.tensors[id].quant = parameters;
    return id;
  };
  x = with(builder.Transpose(x, order_), input_quant);
  x = with(builder.Reshape(x, image_), input_quant);
  if (run_ > 1 && run_ == image_[3]) {
    x = with(builder.Reduce(kMean, x, {3}), input_quant);
  } else if (run_ > 1) {
    x = builder.Add(
        {.kind = kAveragePool, .inputs = {x}, .window = {.size = {1, run_}, .stride = {1, run_}}},
        {image_[0], image_[1], image_[2], image_[3] / run_}, input_quant);
  }

  std::vector<ir::TensorId> parts;
  for (int64_t start = 0; start < image_[1]; start += group_) {
    const ir::TensorId group = builder.Slice(x, 1, start, std::min(group_, image_[1] - start));
    parts.push_back(Convolve(builder, with(group, input_quant), quant));
  }
  return with(builder.Reshape(with(builder.Concat(parts, 1), quant), out_), quant);
}

ir::TensorId AveragingConvolution::Convolve(ir::Builder& builder, ir::TensorId x,
                                            ir::Quant quant) const {
  const Shape in = builder.shape(x);
  const Shape weight_shape = {in[1], 1, window_.size[0], window_.size[1]};
  // LiteRT rounds twice when it rescales. Spare bits in the accumulator hide the first time.
  constexpr int8_t kStored = 64;
  const ir::Constant weight =
      ir::Constant::FromValues<int8_t>(DataType::kInt8, {1, 1, 1, 1}, std::array{kStored});
  const ir::Filter filter = {
      weight.WithQuant({static_cast<float>(weight_ / kStored), 0}).Expanded(weight_shape),
      std::vector<double>(in[1])};
  return builder.Add({.kind = kDepthwiseConv,
                      .inputs = {x},
                      .window = window_,
                      .filter = std::make_shared<const ir::Filter>(filter)},
                     {in[0], in[1], window_.OutputSize(0, in[2]), window_.OutputSize(1, in[3])},
                     quant);
}

}  // namespace nforge::core
