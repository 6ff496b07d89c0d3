#include "core/builtins/float_sketch.h"

#include <cmath>

#include "core/builtins/float_call.h"
#include "core/litert/encode_operator.h"
#include "core/ops/lowering.h"

namespace nforge::core::builtins {

using enum ir::OpKind;
using ir::Op;

int SketchWriter::Tensor(ir::TensorId id) {
  if (tensors_[id] < 0) tensors_[id] = b_.Constant(*sketch_.constant(id));
  return b_.Reshape(tensors_[id], sketch_.shape(id));
}

// The same as for the NPU, given the operator's shapes as the model has them.
OptionsTable SketchWriter::OptionsOf(Op op, const Shape& in, const Shape& out) {
  ir::Program model;
  op.inputs = {model.AddTensor(in)};
  op.output = model.AddTensor(out);
  flatbuffers::FlatBufferBuilder builder(128);
  const auto [type, table] = litert::EncodeOptions(builder, model, op);
  if (type == Options::NONE) return {};
  builder.Finish(table);
  return {type, {reinterpret_cast<const char*>(builder.GetBufferPointer()), builder.GetSize()}};
}

int SketchWriter::AddBuiltin(const Op& op, std::vector<int> inputs, int data, const Shape& out) {
  return b_.Add(litert::BuiltinOf(sketch_, op), std::move(inputs), b_.Like(data, out),
                OptionsOf(op, b_.shape(data), out));
}

int SketchWriter::Bias(const Op& op) {
  return b_.Constant(ir::Constant::FromReals({std::ssize(op.filter->bias)}, op.filter->bias));
}

int SketchWriter::WriteOnImage(const Op& op) {
  const int x =
      b_.Transpose(b_.Cast(Tensor(op.inputs[0]), litert::TensorType::FLOAT32), ChannelsLast());
  const Shape out = Permute(sketch_.shape(op.output), ChannelsLast());
  std::vector<int> inputs = {x};
  if (op.filter) {
    const int weights = b_.Constant(op.filter->weights.Transposed(
        op.kind == kDepthwiseConv ? Permutation{1, 2, 3, 0} : ChannelsLast()));
    inputs = op.kind == kTransposeConv ? std::vector{b_.Integers(out), weights, x, Bias(op)}
                                       : std::vector{x, weights, Bias(op)};
  } else if (op.kind == kResizeBilinear || op.kind == kResizeNearest) {
    inputs.push_back(b_.Integers({out[1], out[2]}));
  }
  return b_.Transpose(AddBuiltin(op, std::move(inputs), x, out), Inverse(ChannelsLast()));
}

int SketchWriter::WritePad(const Op& op, int x) {
  const Shape &in = sketch_.shape(op.inputs[0]), &out = sketch_.shape(op.output);
  Dims amounts;
  for (int axis = 0; axis < Rank(in); ++axis)
    amounts.insert(amounts.end(), {op.offsets[axis], out[axis] - in[axis] - op.offsets[axis]});
  if (op.kind == kMirrorPad)
    return b_.Pad(Builtin::MIRROR_PAD, x, amounts, 0, OptionsOf(op, in, out));
  return b_.Pad(Builtin::PAD, x, amounts, std::isnan(op.value) ? -ir::kInfinity : op.value);
}

int SketchWriter::Write(const Op& op) {
  std::vector<int> inputs;
  for (const ir::TensorId input : op.inputs) inputs.push_back(Tensor(input));
  const int x = inputs[0];
  const Shape& out = sketch_.shape(op.output);
  switch (op.kind) {
    case kReshape:
      return b_.Reshape(x, out);
    case kTranspose:
      return b_.Transpose(x, op.axes);
    case kSlice:
      return b_.Slice(x, op.offsets, out);
    case kConcat:
      return b_.Concat(std::move(inputs), static_cast<int>(op.axes[0]));
    case kPad:
    case kMirrorPad:
      return WritePad(op, x);
    case kClamp:
      return op.bounds == ir::kRelu && b_.type(x) == litert::TensorType::FLOAT32
                 ? b_.Unary(Builtin::RELU, x)
                 : b_.Clamp(x, op.bounds);
    case kSoftmax:
      return b_.AlongAxis(Builtin::SOFTMAX, x, static_cast<int>(op.axes[0]));
    case kBatchMatMul:
      return b_.MatMul(x, inputs[1]);
    case kFullyConnected:
      return AddBuiltin(op, {x, b_.Constant(op.filter->weights), Bias(op)}, x, out);
    case kRequantize:
      Refuse("it quantizes for each channel");
    default:
      if (op.kind == kFunction || IsComposite(op.kind)) Refuse("there is none");
  }
  const Builtin code = litert::BuiltinOf(sketch_, op);
  if (IsBinary(op.kind)) return b_.Binary(code, x, inputs[1]);
  const int real = b_.Cast(x, litert::TensorType::FLOAT32);
  return IsReduction(op.kind) ? b_.Reduce(code, real, op.axes)
                              : b_.Unary(code, real, OptionsOf(op, out, out));
}

namespace {

void RequirePlain(const Shape& shape) {
  if (NumElements(shape) == 0 || NumElements(shape) > INT32_MAX || Rank(shape) > 8)
    Refuse("a tensor has the shape ", ToString(shape));
}

// A sketch of one call, which starts with its operands.
class CallSketch {
 public:
  CallSketch(const Graph& graph, NodeId call, const FoldedConstants& constants,
             absl::FunctionRef<int(NodeId)> tensor_of) {
    for (const NodeId id : graph.operands[call]) {
      RequirePlain(graph[id].type().shape);
      if (operands_.contains(id)) continue;
      operands_[id] = constants.Has(id) ? sketch_.AddConstant(constants.Get(id))
                                        : sketch_.AddTensor(PadToRank(graph[id].type().shape, 1));
      tensors_.push_back(constants.Has(id) ? -1 : tensor_of(id));
    }
  }

  ir::Builder& builder() { return builder_; }
  ir::TensorId operator()(NodeId operand) const { return operands_.at(operand); }

  std::vector<int> Write(std::span<const ir::TensorId> results, SubgraphBuilder& into) const {
    SketchWriter writer(sketch_, into, tensors_);
    for (const Op& each : sketch_.ops) writer.Add(each);
    std::vector<int> written;
    for (const ir::TensorId result : results)
      written.push_back(result < 0 ? -1 : writer.Tensor(result));
    return written;
  }

 private:
  ir::Program sketch_;
  ir::Builder builder_{sketch_};
  std::vector<int> tensors_;
  absl::flat_hash_map<NodeId, ir::TensorId> operands_;
};

}  // namespace

std::vector<int> BuildFromSketch(FloatCall& call, const Operator& op,
                                 const FoldedConstants& constants) {
  for (const TensorType& result :
       call.node().results.first(op.computes_first_result_only ? 1 : call.node().results.size()))
    RequirePlain(result.shape);
  CallSketch sketch(call.graph(), call.id(), constants,
                    [&call](NodeId id) { return call.TensorOf(id); });
  std::vector<Violation> violations;
  const Lowering::Context context = {.target = LiteRtKernels(),
                                     .level = RewriteLevel::kAll,
                                     .builder = sketch.builder(),
                                     .violations = violations,
                                     .tensor_of = sketch,
                                     .in_float = true};
  Lowering lowering(call, context);
  op.lower(lowering);
  if (lowering.failed()) Refuse(violations[0].actual);
  return sketch.Write(lowering.results(), call.b());
}

}  // namespace nforge::core::builtins
