#include "core/ir/builder.h"
#include "core/passes/expand/expand.h"

namespace nforge::core {
namespace {

using ir::Op;
using ir::TensorId;
using enum ir::OpKind;

void AsConvolution(ir::Program& model, const Op& op) {
  const Shape in = model.shape(op.inputs[0]), out = model.shape(op.output);
  const ir::Quant quant = model.quant(op.output);
  ir::Builder builder(model);
  builder.set_source(op.source);
  Op convolution = op;
  convolution.kind = kConv;
  convolution.inputs[0] = builder.Add({.kind = kReshape, .inputs = {op.inputs[0]}},
                                      {1, 1, in[0], in[1]}, model.quant(op.inputs[0]));
  convolution.inputs[1] =
      model.AddConstant(model.constant(op.inputs[1])->Reshaped({out[1], 1, 1, in[1]}));
  const TensorId image = builder.Add(std::move(convolution), {1, 1, out[0], out[1]}, quant);
  model.ops.push_back(
      {.kind = kReshape, .inputs = {image}, .output = op.output, .source = op.source});
}

void WithCopiedChannels(ir::Program& model, const Op& op) {
  const Shape in = model.shape(op.inputs[0]);
  const int64_t channels = model.shape(op.output)[3];
  const size_t first_new = model.tensors.size();
  ir::Builder builder(model);
  builder.set_source(op.source);
  const TensorId column = builder.Reshape(op.inputs[0], {in[0], in[1], in[2] * in[3], 1});
  Op plain = op;
  plain.inputs[0] =
      builder.Reshape(builder.Tile(column, 3, channels / in[3]), {in[0], in[1], in[2], channels});
  for (size_t id = first_new; id < model.tensors.size(); ++id)
    model.tensors[id].quant = model.quant(op.inputs[0]);
  model.ops.push_back(std::move(plain));
}

}  // namespace

void ConvolveFullyConnected(ir::Program& model, const Target& target) {
  model.ReplaceOps(
      [&target](const ir::Program& program, const Op& op) {
        if (op.kind != kFullyConnected || op.filter->weights.channel_axis() < 0) return false;
        const int64_t depth = program.shape(op.inputs[0])[1];
        return target.FilterVolume(1, 1, depth) <= target.max_filter_volume &&
               target.FindFailure({kConv, {{1, 1, 1, depth}}}) == nullptr;
      },
      AsConvolution);
}

void RemoveDepthMultipliers(ir::Program& model) {
  model.ReplaceOps(
      [](const ir::Program& program, const Op& op) {
        if (op.kind != kDepthwiseConv) return false;
        const int64_t channels = program.shape(op.inputs[0])[3];
        return channels > 1 && program.shape(op.output)[3] > channels;
      },
      WithCopiedChannels);
}

}  // namespace nforge::core
