#include "core/passes/memory/split_rules.h"

#include <utility>

#include "core/target/target.h"

namespace nforge::core {

using enum ir::OpKind;

SplitRule::SplitRule(const ir::Program& model, const ir::Op& op, int axis)
    : op_(&op),
      axis_(axis),
      size_(model.shape(op.output)[axis]),
      operand_axes_(op.inputs.size(), kWhole) {}

std::optional<SplitRule> SplitRule::For(const ir::Program& model, const ir::Op& op, int axis) {
  // Slices and concatenations take no more axes.
  const auto can_be_cut = [&model](ir::TensorId id) {
    return Rank(model.shape(id)) <= kMaxMicroRank;
  };
  if (!can_be_cut(op.output) || !std::ranges::all_of(op.inputs, can_be_cut)) return std::nullopt;
  SplitRule rule(model, op, axis);
  if (rule.size_ < 2 || !rule.Fit(model)) return std::nullopt;
  if (rule.AxisOf(0) != kWhole) rule.in_size_ = model.shape(op.inputs[0])[rule.AxisOf(0)];
  return rule;
}

bool SplitRule::FitImage(const Shape& in, const Shape& out) {
  operand_axes_[0] = axis_;
  if (axis_ == 3 && op_->filter) {
    // Each part has some of the weights. A depthwise one also reads only some of the channels.
    const bool is_depthwise = op_->kind == kDepthwiseConv;
    operand_axes_ = {is_depthwise ? 3 : kWhole, is_depthwise ? 3 : 0, 0};
    return !is_depthwise || in[3] == out[3];
  }
  if (axis_ == 0 || axis_ == 3) return true;
  if (op_->kind == kResizeNearest || op_->kind == kResizeBilinear) {
    const int64_t corner = op_->align_corners ? 1 : 0;
    if (in[axis_] == corner || (size_ - corner) % (in[axis_] - corner) != 0) return false;
    grow_ = (size_ - corner) / (in[axis_] - corner);
    form_ = op_->kind == kResizeBilinear ? Form::kInterpolated : Form::kProportional;
    return true;
  }
  const ir::Window& window = op_->window;
  extent_ = window.extent(axis_ - 1);
  (op_->kind == kTransposeConv ? grow_ : shrink_) = window.stride[axis_ - 1];
  form_ = op_->kind == kTransposeConv ? Form::kTransposed : Form::kWindow;
  if (!window.same) return true;
  for (const int i : {0, 1})
    before_[i] =
        std::max<int64_t>((out[1 + i] - 1) * window.stride[i] + window.extent(i) - in[1 + i], 0) /
        2;
  offset_ = -before_[axis_ - 1];
  // An average leaves its padding out, which no pad can imitate. It keeps SAME, and computes its
  // halo too.
  pads_first_ = op_->kind != kAveragePool;
  return op_->kind != kTransposeConv && (pads_first_ || shrink_ == 1);
}

bool SplitRule::FitReshape(const Shape& in, const Shape& out) {
  for (int axis = 0; axis < Rank(in); ++axis) {
    if (in[axis] == 1 || Product(in, 0, axis) != Product(out, 0, axis_)) continue;
    operand_axes_[0] = axis;
    grow_ = CeilDiv(size_, in[axis]);
    shrink_ = CeilDiv(in[axis], size_);
    return size_ * shrink_ == in[axis] * grow_;
  }
  return false;
}

bool SplitRule::Fit(const ir::Program& model) {
  const Shape &in = model.shape(op_->inputs[0]), &out = model.shape(op_->output);
  if (NeedsChannelsLast(op_->kind)) return FitImage(in, out);
  if (IsPointwise(op_->kind) || op_->kind == kConcat) {
    const bool joins = op_->kind == kConcat && op_->axes[0] == axis_;
    starts_ = {0};
    for (size_t i = 0; i < op_->inputs.size(); ++i) {
      const int64_t length = model.shape(op_->inputs[i])[axis_];
      operand_axes_[i] = length > 1 || joins ? axis_ : kWhole;
      starts_.push_back(starts_.back() + length);
    }
    if (joins) form_ = Form::kJoined;
    return true;
  }
  operand_axes_[0] = axis_;
  switch (op_->kind) {
    case kFullyConnected:
      if (axis_ == 1) operand_axes_ = {kWhole, 0, 0};
      // With a single scale left, LiteRT would round otherwise.
      return axis_ == 0 || op_->filter->weights.channel_axis() < 0;
    case kBatchMatMul:
      operand_axes_ = {axis_ == 2 ? kWhole : axis_, axis_ == 1 ? kWhole : axis_};
      return true;
    case kReshape:
      return FitReshape(in, out);
    case kTranspose:
      operand_axes_[0] = static_cast<int>(op_->axes[axis_]);
      return true;
    case kSlice:
      offset_ = op_->offsets[axis_];
      return true;
    case kPad:
    case kMirrorPad:
      offset_ = -op_->offsets[axis_];
      form_ = Form::kPadded;
      return true;
    default:
      return (IsReduction(op_->kind) || op_->kind == kSoftmax) &&
             std::ranges::count(op_->axes, axis_) == 0;
  }
}

int64_t SplitRule::RoundUp(int64_t hi) const {
  if (form_ != Form::kPadded) return std::min(CeilDiv(hi, grow_) * grow_, size_);
  // The padding goes with the rows beside it, and a mirror needs as many of those.
  hi = std::max(hi, 1 - offset_ * (op_->kind == kMirrorPad ? 2 : 1));
  return hi + offset_ >= in_size_ ? size_ : hi;
}

Rows SplitRule::Needed(size_t operand, Rows wanted) const {
  const auto within = [](int64_t size, int64_t lo, int64_t hi) {
    return Rows{std::clamp<int64_t>(lo, 0, size), std::clamp<int64_t>(hi, 0, size)};
  };
  switch (form_) {
    case Form::kProportional:
      return {wanted.lo * shrink_ / grow_ + offset_, CeilDiv(wanted.hi * shrink_, grow_) + offset_};
    case Form::kWindow:
      return within(in_size_, wanted.lo * shrink_ + offset_,
                    (wanted.hi - 1) * shrink_ + offset_ + extent_);
    case Form::kTransposed:
      return within(
          in_size_,
          std::min(CeilDiv(std::max<int64_t>(wanted.lo - extent_ + 1, 0), grow_), in_size_ - 1),
          (wanted.hi - 1) / grow_ + 1);
    case Form::kInterpolated:
      return within(
          in_size_,
          op_->align_corners ? std::min(wanted.lo / grow_, in_size_ - 2) : wanted.lo / grow_ - 1,
          CeilDiv(wanted.hi, grow_) + 1);
    case Form::kPadded: {
      const int64_t mirrored =
          op_->kind == kMirrorPad && wanted.hi == size_ ? size_ + offset_ - in_size_ + 1 : 0;
      return within(in_size_, std::min(wanted.lo + offset_, in_size_ - mirrored),
                    wanted.hi + offset_);
    }
    case Form::kJoined:
      break;
  }
  const int64_t start = starts_[operand];
  return within(starts_[operand + 1] - start, wanted.lo - start, wanted.hi - start);
}

Rows SplitRule::Produced(Rows wanted) const {
  if (form_ == Form::kProportional || form_ == Form::kJoined) return wanted;
  const Rows in = Needed(0, wanted);
  switch (form_) {
    case Form::kWindow:
      return op_->window.same && !pads_first_ ? in : wanted;
    case Form::kTransposed:
      return {in.lo * grow_, in.hi == in_size_ ? size_ : (in.hi - 1) * grow_ + extent_};
    case Form::kInterpolated:
      return {in.lo * grow_, op_->align_corners ? (in.hi - 1) * grow_ + 1 : in.hi * grow_};
    default:
      return {wanted.lo == 0 ? 0 : in.lo - offset_, wanted.hi};
  }
}

ir::TensorId SplitRule::PadFirst(ir::Program& model, ir::TensorId x, Rows wanted) const {
  const ir::Window& window = op_->window;
  Shape padded = model.shape(x);
  Dims offsets = {0, before_[0], before_[1], 0};
  for (const int i : {0, 1}) {
    const int64_t count = 1 + i == axis_ ? wanted.count() : model.shape(op_->output)[1 + i];
    padded[1 + i] = std::max(padded[1 + i], (count - 1) * window.stride[i] + window.extent(i));
  }
  offsets[axis_] = Needed(0, wanted).lo - (wanted.lo * shrink_ + offset_);
  if (padded == model.shape(x)) return x;
  return model.AddOp({.kind = kPad,
                      .inputs = {x},
                      .source = op_->source,
                      .offsets = std::move(offsets),
                      .value = op_->kind == kMaxPool ? ir::kNeverSelected : 0},
                     padded, model.quant(x));
}

ir::TensorId SplitRule::Emit(ir::Program& model, std::span<const ir::TensorId> operands,
                             Rows wanted) const {
  ir::Op part = *op_;
  part.inputs.assign(operands.begin(), operands.end());
  if (pads_first_) {
    part.inputs[0] = PadFirst(model, operands[0], wanted);
    part.window.same = false;
  }
  if (part.kind == kSlice || (form_ == Form::kPadded && wanted.lo > 0)) part.offsets[axis_] = 0;
  if (part.filter && AxisOf(1) != kWhole) {
    const std::vector<double>& bias = part.filter->bias;
    part.filter = std::make_shared<const ir::Filter>(
        ir::Filter{part.filter->weights.Sliced(0, wanted.lo, wanted.count(), 1),
                   {bias.begin() + wanted.lo, bias.begin() + wanted.hi}});
  }
  Shape shape = model.shape(op_->output);
  shape[axis_] = Produced(wanted).count();
  if ((part.kind == kSlice || form_ == Form::kPadded) && shape == model.shape(operands[0]))
    return operands[0];
  return model.AddOp(std::move(part), std::move(shape), model.quant(op_->output));
}

}  // namespace nforge::core
