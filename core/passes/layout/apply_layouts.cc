#include "core/passes/layout/apply_layouts.h"

#include <cmath>
#include <tuple>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "core/passes/layout/op_layouts.h"

namespace nforge::core {
namespace {

using ir::Op;
using ir::TensorId;
using enum ir::OpKind;

ir::Constant QuantizeBias(const ir::Filter& filter, ir::Quant input) {
  ir::ChannelQuant quant = *filter.weights.quantization();
  for (float& scale : quant.scales) scale *= input.scale;
  std::vector<int32_t> stored(filter.bias.size());
  for (size_t i = 0; i < stored.size(); ++i) {
    stored[i] = static_cast<int32_t>(
        std::llrint(filter.bias[i] / quant.scales[quant.scales.size() == 1 ? 0 : i]));
  }
  return ir::Constant::FromValues<int32_t>(DataType::kInt32, {std::ssize(stored)}, stored)
      .WithQuantization(std::move(quant), 0);
}

ir::Constant LayOutWeights(const Op& op, const Permutation& frame) {
  const ir::Constant& weights = op.filter->weights;
  if (op.kind == kDepthwiseConv) return weights.Transposed({1, 2, 3, 0});
  if (op.kind != kFullyConnected) return weights.Transposed(ChannelsLast());
  const int rows = Rank(frame) - (Rank(weights.shape()) - 1);
  Permutation order = {0};
  for (int i = rows; i < Rank(frame); ++i) order.push_back(frame[i] - rows + 1);
  return weights.Transposed(order).Reshaped(
      {weights.shape()[0], NumElements(weights.shape()) / weights.shape()[0]});
}

class LayoutApplier {
 public:
  LayoutApplier(const ir::Program& program, int64_t max_transpose_rank)
      : logical_(program),
        max_transpose_rank_(max_transpose_rank),
        placed_(program.tensors.size()) {}

  ir::Program Run() && {
    model_.phase = ir::Phase::kLaidOut;
    model_.ops.reserve(logical_.ops.size() + 2);
    model_.tensors.reserve(2 * logical_.ops.size() + 4);
    for (ir::Port port : logical_.inputs) {
      const Permutation layout = PortLayout(logical_, port);
      placed_[port.tensor] = {model_.AddTensor(Permute(logical_.shape(port.tensor), layout),
                                               logical_.quant(port.tensor)),
                              layout};
      port.tensor = placed_[port.tensor].bytes;
      model_.inputs.push_back(port);
    }
    for (const Op& op : logical_.ops) Place(op, op.frame);
    AddOutputs();
    KeepLastTranspose();
    for (const ir::Label& label : logical_.labels) {
      if (const auto& [bytes, layout] = placed_[label.tensor]; bytes >= 0)
        model_.labels.push_back({label.node, bytes, layout});
    }
    model_.RemoveUnusedOps();
    return std::move(model_);
  }

 private:
  // A tensor of the model that has a logical tensor's elements in `layout`. Its shape may be any.
  struct Placed {
    TensorId bytes = -1;
    Permutation layout;
  };

  void Place(const Op& op, const Permutation& frame) {
    source_ = op.source;
    Permutation layout = OutputLayout(logical_, op, frame);
    if (op.kind == kReshape || op.kind == kTranspose) {
      placed_[op.output] = {Bytes(op.inputs[0], frame), std::move(layout)};
      return;
    }
    Op placed = op;
    placed.frame.clear();
    const Shape out = Permute(logical_.shape(op.output), layout);
    if (op.kind == kFullyConnected) {
      placed.inputs = {View(Bytes(op.inputs[0], frame),
                            {out[0], NumElements(logical_.shape(op.inputs[0])) / out[0]})};
    } else {
      for (TensorId& input : placed.inputs) input = InLayout(input, frame);
    }
    if (op.filter) {
      placed.inputs.push_back(model_.AddConstant(LayOutWeights(op, frame)));
      placed.inputs.push_back(
          model_.AddConstant(QuantizeBias(*op.filter, logical_.quant(op.inputs[0]))));
    }
    if (!op.axes.empty()) placed.axes = Permute(Inverse(frame), op.axes);
    std::ranges::sort(placed.axes);
    if (!op.offsets.empty()) placed.offsets = Permute(op.offsets, frame);
    placed_[op.output] = {model_.AddOp(std::move(placed), out, logical_.quant(op.output)),
                          std::move(layout)};
  }

  void AddOutputs() {
    std::vector<bool> is_port(model_.inputs.size(), true);
    for (ir::Port port : logical_.outputs) {
      source_ = port.node;
      port.tensor = InLayout(port.tensor, PortLayout(logical_, port));
      is_port.resize(model_.tensors.size());
      if (is_port[port.tensor] || model_.constant(port.tensor) != nullptr) {
        port.tensor = Move(kReshape, port.tensor, model_.shape(port.tensor));
      } else {
        is_port[port.tensor] = true;
      }
      model_.outputs.push_back(port);
    }
  }

  // If a partition's only work was transposes and they all turned out to move nothing, the
  // converter would find it empty. A transpose that moves an axis of size 1 counts as work, and
  // costs a copy.
  void KeepLastTranspose() {
    const auto is_reshape = [](const Op& op) { return op.kind == kReshape; };
    if (std::ranges::all_of(logical_.ops, is_reshape)) return;
    model_.RemoveUnusedOps();
    if (!std::ranges::all_of(model_.ops, is_reshape)) return;
    TensorId& output = model_.outputs[0].tensor;
    const Shape shape = model_.shape(output);
    const TensorId row = Move(kReshape, output, {1, NumElements(shape)});
    output = Move(kReshape, Move(kTranspose, row, {NumElements(shape), 1}, {1, 0}), shape);
  }

  TensorId InLayout(TensorId id, const Permutation& layout) {
    return View(Bytes(id, layout), Permute(logical_.shape(id), layout));
  }

  TensorId Bytes(TensorId id, const Permutation& layout) {
    if (const ir::Constant* constant = logical_.constant(id))
      return model_.AddConstant(constant->Transposed(layout));
    const Placed& placed = placed_[id];
    const Shape& shape = logical_.shape(id);
    if (SameMemoryOrder(shape, placed.layout, layout)) return placed.bytes;
    return Transposed(placed.bytes, Coalesce({Permute(shape, placed.layout),
                                              Permute(Inverse(placed.layout), layout)}));
  }

  TensorId View(TensorId bytes, const Shape& shape) {
    if (model_.shape(bytes) == shape) return bytes;
    const auto [entry, is_new] = copies_.try_emplace({bytes, shape, {}});
    if (is_new) entry->second = Move(kReshape, bytes, shape);
    return entry->second;
  }

  // `move` is coalesced, so that equal movements are found whichever views they came from.
  TensorId Transposed(TensorId bytes, const Transposition& move) {
    if (const auto found = copies_.find(Copy{bytes, move.shape, move.permutation});
        found != copies_.end())
      return found->second;
    const TensorId result = EmitTranspose(bytes, move);
    copies_[{bytes, move.shape, move.permutation}] = result;
    copies_[{result, Permute(move.shape, move.permutation), Inverse(move.permutation)}] = bytes;
    return result;
  }

  TensorId EmitTranspose(TensorId bytes, const Transposition& move) {
    // In the tensor's own shape, if that can express it, it needs no reshape.
    const Shape own = model_.shape(bytes);
    if (const auto order = LayoutAfterReshape(move.shape, move.permutation, own);
        order && Rank(own) <= 4) {
      return Move(kTranspose, bytes, Permute(own, *order), *order);
    }
    if (Rank(move.shape) <= max_transpose_rank_) {
      return Move(kTranspose, View(bytes, move.shape), Permute(move.shape, move.permutation),
                  move.permutation);
    }
    // First brings two axes together that are neighbours in the result, which lowers the rank.
    Permutation first = {move.permutation[0], move.permutation[1]};
    for (int axis = 0; axis < Rank(move.shape); ++axis) {
      if (axis != first[0] && axis != first[1]) first.push_back(axis);
    }
    return Transposed(
        Transposed(bytes, Coalesce({move.shape, first})),
        Coalesce({Permute(move.shape, first), Permute(Inverse(first), move.permutation)}));
  }

  TensorId Move(ir::OpKind kind, TensorId x, Shape shape, Permutation order = {}) {
    return model_.AddOp({.kind = kind, .inputs = {x}, .source = source_, .axes = std::move(order)},
                        std::move(shape), model_.quant(x));
  }

  // A tensor, viewed in a shape, and transposed unless the permutation is empty.
  using Copy = std::tuple<TensorId, Shape, Permutation>;

  const ir::Program& logical_;
  const int64_t max_transpose_rank_;
  ir::Program model_;
  std::vector<Placed> placed_;
  absl::flat_hash_map<Copy, TensorId> copies_;
  NodeId source_ = kNoNode;
};

}  // namespace

void ApplyLayouts(ir::Program& program, const Target& target) {
  program = LayoutApplier(program, target.max_transpose_rank).Run();
}

}  // namespace nforge::core
