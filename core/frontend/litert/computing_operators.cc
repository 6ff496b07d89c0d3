#include <array>

#include "core/frontend/litert/source_operator.h"
#include "core/frontend/spelling/recurrent.h"
#include "core/frontend/translation/layers.h"
#include "core/frontend/translation/movement.h"
#include "core/litert/shapes.h"

namespace nforge::core::litert {
namespace {

using enum Builtin;

// The layout pass cancels these two against their neighbours'.
Ref ChannelsFirst(GraphWriter& g, Ref x) { return Transpose(g, x, Inverse(ChannelsLast())); }
Ref ChannelsLastAgain(GraphWriter& g, Ref x) { return Transpose(g, x, ChannelsLast()); }

struct Filter {
  Ref weights;
  Ref bias;
};

// `order` puts the weights' axes in PyTorch's order. LiteRT reads a bias at the scale input x
// weight, whatever the file says.
Filter ReadFilter(SourceOperator& op, int data, int bias, int output_axis,
                  const Permutation& order) {
  GraphWriter& g = op.g();
  ir::Constant stored = ConstantOf(op.input(1));
  const bool is_float = op.input(data).type == TensorType::FLOAT32;
  // LiteRT rounds such a layer's input anew on each call, which only a calibration can replace.
  if (is_float && op.is_calibrated())
    stored = ir::Constant::FromReals(stored.shape(), stored.Reals());
  Require(is_float ? stored.type() == DataType::kFloat32 : stored.quantization() != nullptr,
          "its weights and its input are not both quantized");
  Filter filter = {
      Transpose(g,
                g.Name(g.Constant(SymmetricWeights(g, stored, output_axis, op.may_round())),
                       op.input(1).name),
                order)};
  if (!op.Has(bias)) return filter;
  ir::Constant offsets = ConstantOf(op.input(bias));
  const int64_t channels = stored.shape()[output_axis];
  Require(offsets.type() == (is_float ? DataType::kFloat32 : DataType::kInt32) &&
              NumElements(offsets.shape()) == channels,
          "its bias does not fit its weights");
  offsets = offsets.Reshaped({channels});
  if (!is_float) {
    ir::ChannelQuant steps = {stored.quantization()->scales};
    Require(steps.scales.size() == 1 || stored.channel_axis() == output_axis,
            "its weights have scales along another axis");
    for (float& scale : steps.scales) scale *= AffineOf(op.input(data)).scale;
    steps.zero_points.resize(steps.scales.size());
    offsets = offsets.WithQuantization(std::move(steps), 0);
  }
  filter.bias = g.Constant(offsets);
  return filter;
}

template <typename Table>
void TranslateConvolution(SourceOperator& op, const Table& options) {
  GraphWriter& g = op.g();
  const bool is_depthwise = op.code() == DEPTHWISE_CONV_2D;
  const Ref x = ChannelsFirst(g, op.In(0));
  const auto [weights, bias] =
      is_depthwise ? ReadFilter(op, 0, 2, 3, {3, 0, 1, 2}) : ReadFilter(op, 0, 2, 0, {0, 3, 1, 2});
  const Shape filter = g.shape(weights);
  Require(!is_depthwise || filter[1] == 1, "its weights are not depthwise");
  Window window = Window::Of({filter[2], filter[3]}, {options.stride_h(), options.stride_w()},
                             {options.dilation_h(), options.dilation_w()});
  if (options.padding() == Padding::SAME) window.PadAsSame(g.shape(x));
  op.Result(ChannelsLastAgain(
      g, op.Activated(Convolve(g, x, weights, bias, window, g.shape(x)[1] / filter[1]),
                      options.activation())));
}

void TranslateTransposedConvolution(SourceOperator& op) {
  GraphWriter& g = op.g();
  const auto& options = op.options<TransposeConvOptions>(Options::TransposeConv);
  const Ref x = ChannelsFirst(g, op.In(2));
  const auto [weights, bias] = ReadFilter(op, 2, 3, 0, {3, 0, 1, 2});
  const Shape in = g.shape(x), filter = g.shape(weights), out = op.Ints(0);
  Require(Rank(out) == 4 && std::ranges::min(out) > 0, "its result is no image");
  Window window = Window::Of({filter[2], filter[3]}, {options.stride_h(), options.stride_w()}, {});
  // The padding is that of the convolution from the result to the input.
  if (options.padding() == Padding::SAME) window.PadAsSame({1, 1, out[1], out[2]});
  for (const int i : {0, 1})
    window.after[i] =
        (in[2 + i] - 1) * window.stride[i] + window.size[i] - window.before[i] - out[1 + i];
  op.Result(ChannelsLastAgain(
      g, op.Activated(ConvolveTransposed(g, x, weights, bias, window, 1), options.activation())));
}

void TranslateFullyConnected(SourceOperator& op) {
  GraphWriter& g = op.g();
  const auto& options = op.options<FullyConnectedOptions>(Options::FullyConnected);
  Require(options.weights_format() == 0, "its weights are shuffled");
  const Ref x = op.In(0);
  if (!op.IsConstant(1) && !op.Has(2)) {
    const Ref columns = MoveAxis(g, op.In(1), 0, 1);
    const int64_t depth = g.shape(columns)[0];
    const Ref product = MatMul(g, Reshape(g, x, {NumElements(g.shape(x)) / depth, depth}), columns);
    return op.Result(Reshape(g, op.Activated(product, options.activation()), op.output().shape));
  }
  const auto [weights, bias] = ReadFilter(op, 0, 2, 0, {0, 1});
  const int64_t depth = g.shape(weights)[1];
  const Ref rows = Reshape(g, x, {NumElements(g.shape(x)) / depth, depth});
  op.Result(Reshape(g, op.Activated(Linear(g, rows, weights, bias), options.activation()),
                    op.output().shape));
}

void TranslateBatchMatMul(SourceOperator& op) {
  GraphWriter& g = op.g();
  const auto& options = op.options<BatchMatMulOptions>(Options::BatchMatMul);
  const auto operand = [&](int index, bool transposes) {
    return transposes ? MoveAxis(g, op.In(index), -1, -2) : op.In(index);
  };
  const Ref left = operand(0, options.transposes_left());
  op.Result(MatMul(g, left, operand(1, options.transposes_right())));
}

// Only for a calibration. An 8-bit one has a cell of 16 bits, and is the converter's to take whole.
void TranslateLstm(SourceOperator& op) {
  constexpr int kInputWeights = 1, kStateWeights = 5, kBiases = 12, kHidden = 18, kCell = 19;
  constexpr int kTanh = 4;
  GraphWriter& g = op.g();
  const auto& options = op.options<LstmOptions>(Options::SequenceLstm);
  Require(op.is_calibrated() && op.input(0).type == TensorType::FLOAT32, "it is ",
          op.source().name());
  Require(options.activation() == kTanh &&
              std::ranges::none_of(std::array{9, 10, 11, 16, 17, 20, 21, 22, 23},
                                   [&op](int i) { return op.Has(i); }),
          "it has peepholes, a projection, layer norms or another activation than tanh");
  const auto gates = [&](int first) {
    std::vector<spelling::Term> parts;
    for (int gate = 0; gate < 4; ++gate) {
      const ir::Constant stored = ConstantOf(op.input(first + gate));
      parts.emplace_back(g, g.Constant(ir::Constant::FromReals(stored.shape(), stored.Reals())));
    }
    return spelling::Joined(parts, 0);
  };
  const auto state = [&](int index) {
    const Shape& shape = op.input(index).shape;
    return spelling::Term(
        g, g.Name(g.State(ir::Constant::Scalar(0).Reshaped(Shape(shape.size(), 1)).Expanded(shape)),
                  op.input(index).name));
  };
  const spelling::Term x = spelling::Term(g, op.In(0)).Moved(options.time_major() ? 0 : 1, 0);
  spelling::Recurrence layer = {spelling::Recurrence::kLstm, gates(kInputWeights),
                                gates(kStateWeights), gates(kBiases)};
  if (options.cell_clip() > 0) layer.cell_limit = options.cell_clip();
  const spelling::Term hidden = layer.hidden = state(kHidden), cell = layer.cell = state(kCell);
  op.Result(spelling::Unroll(x, layer).Moved(0, options.time_major() ? 0 : 1).ref());
  g.UpdateState(hidden.ref(), layer.hidden.ref());
  g.UpdateState(cell.ref(), layer.cell.ref());
}

void TranslatePool(SourceOperator& op) {
  GraphWriter& g = op.g();
  const auto& options = op.options<PoolOptions>(Options::Pool);
  const Ref x = ChannelsFirst(g, op.Moved());
  Window window = Window::Of({options.filter_h(), options.filter_w()},
                             {options.stride_h(), options.stride_w()}, {});
  if (options.padding() == Padding::SAME) window.PadAsSame(g.shape(x));
  const Pooling kind = op.code() == MAX_POOL_2D ? Pooling::kMax : Pooling::kAverageWithoutPadding;
  op.Result(ChannelsLastAgain(g, op.Activated(Pool(g, kind, x, window), options.activation())));
}

void TranslateBilinear(SourceOperator& op) {
  GraphWriter& g = op.g();
  const auto& options = op.options<ResizeBilinearOptions>(Options::ResizeBilinear);
  Require(options.align_corners() != options.half_pixel_centers(),
          "it samples as TensorFlow 1 did");
  const Dims size = op.Ints(1);
  Require(size.size() == 2, "it needs a height and a width");
  op.Result(ChannelsLastAgain(
      g, ResizeBilinear(g, ChannelsFirst(g, op.Moved()), size, options.align_corners())));
}

void TranslateNearest(SourceOperator& op) {
  GraphWriter& g = op.g();
  const auto& options = op.options<ResizeNearestOptions>(Options::ResizeNearest);
  Ref x = ChannelsFirst(g, op.Moved());
  const Dims size = op.Ints(1);
  Require(size.size() == 2 && std::ranges::min(size) > 0, "it needs a height and a width");
  // By a whole factor, it does not matter where in its pixel a sample lies.
  if (!options.align_corners() && size[0] % g.shape(x)[2] == 0 && size[1] % g.shape(x)[3] == 0)
    return op.Result(ChannelsLastAgain(g, ResizeNearest(g, x, size)));
  Require(std::ranges::max(size) <= INT16_MAX, "its result is too large");
  for (const int axis : {3, 2})
    x = Take(g, x, axis, NearestSamples(options, g.shape(x)[axis], size[axis - 2]));
  op.Result(ChannelsLastAgain(g, x));
}

void Arithmetic(SourceOperator& op, std::string_view name, Options type) {
  const Ref left = op.In(0);
  op.Result(op.Activated(Binary(op.g(), name, left, op.In(1)),
                         op.options<ActivationOptions>(type).activation()));
}

void Extreme(SourceOperator& op, std::string_view name) {
  const Ref left = op.Moved(0);
  op.Result(Binary(op.g(), name, left, op.Moved(1)));
}

void Reduction(SourceOperator& op, std::string_view name, Ref x) {
  op.Result(Reduce(op.g(), name, x, op.Ints(1),
                   op.options<ReducerOptions>(Options::Reducer).keep_dims()));
}

void Function(SourceOperator& op, std::string_view name) {
  op.Result(Unary(op.g(), name, op.In(0)));
}

void TranslateSquaredDifference(SourceOperator& op) {
  const Ref left = op.In(0);
  op.Result(Unary(op.g(), "square", Binary(op.g(), "sub.Tensor", left, op.In(1))));
}

void TranslateGelu(SourceOperator& op) {
  const Ref x = op.In(0);
  const std::string_view form =
      op.options<GeluOptions>(Options::Gelu).approximate() ? "tanh" : "none";
  op.Result(op.g().Call("aten.gelu.default", {{"self", x}, {"approximate", form}},
                        DataType::kFloat32, op.g().shape(x)));
}

void TranslatePower(SourceOperator& op) {
  const ir::Interval exponent = ConstantOf(op.input(1)).RealRange();
  Require(exponent.lo == exponent.hi, "its exponents differ");
  const Ref x = op.In(0);
  op.Result(op.g().Call("aten.pow.Tensor_Scalar", {{"self", x}, {"exponent", exponent.lo}},
                        DataType::kFloat32, op.g().shape(x)));
}

void TranslateL2Normalization(SourceOperator& op) {
  GraphWriter& g = op.g();
  const Ref x = op.In(0);
  const Ref squares = Reduce(g, "sum.dim_IntList", Unary(g, "square", x), {-1}, true);
  const Ref length = Clamp(g, Unary(g, "sqrt", squares), {1e-6, ir::kInfinity});
  op.Result(op.Activated(Binary(g, "div.Tensor", x, length),
                         op.options<ActivationOptions>(Options::L2Norm).activation()));
}

void TranslateSoftmax(SourceOperator& op) {
  Require(op.options<SoftmaxOptions>(Options::Softmax).beta() == 1, "its beta is not 1");
  op.Result(Softmax(op.g(), op.In(0), -1));
}

void TranslatePrelu(SourceOperator& op) {
  Require(op.input(1).type == op.input(0).type &&
              op.input(1).scales.size() == op.input(0).scales.size(),
          "its slopes are not quantized as its input is");
  op.Result(Prelu(op.g(), op.In(0), ConstantOf(op.input(1))));
}

constexpr Translator kComputingOperators[] = {
    {CONV_2D,
     [](SourceOperator& op) { TranslateConvolution(op, op.options<ConvOptions>(Options::Conv)); }},
    {DEPTHWISE_CONV_2D,
     [](SourceOperator& op) {
       TranslateConvolution(op, op.options<DepthwiseConvOptions>(Options::DepthwiseConv));
     }},
    {TRANSPOSE_CONV, TranslateTransposedConvolution},
    {FULLY_CONNECTED, TranslateFullyConnected},
    {BATCH_MATMUL, TranslateBatchMatMul},
    {UNIDIRECTIONAL_SEQUENCE_LSTM, TranslateLstm},
    {AVERAGE_POOL_2D, TranslatePool},
    {MAX_POOL_2D, TranslatePool},
    {RESIZE_BILINEAR, TranslateBilinear},
    {RESIZE_NEAREST_NEIGHBOR, TranslateNearest},
    {ADD, [](SourceOperator& op) { Arithmetic(op, "add.Tensor", Options::Add); }},
    {SUB, [](SourceOperator& op) { Arithmetic(op, "sub.Tensor", Options::Sub); }},
    {MUL, [](SourceOperator& op) { Arithmetic(op, "mul.Tensor", Options::Mul); }},
    {DIV, [](SourceOperator& op) { Arithmetic(op, "div.Tensor", Options::Div); }, false},
    {MAXIMUM, [](SourceOperator& op) { Extreme(op, "maximum.default"); }},
    {MINIMUM, [](SourceOperator& op) { Extreme(op, "minimum.default"); }},
    {SQUARED_DIFFERENCE, TranslateSquaredDifference, false},
    {MEAN, [](SourceOperator& op) { Reduction(op, "mean.dim", op.In(0)); }},
    {SUM, [](SourceOperator& op) { Reduction(op, "sum.dim_IntList", op.In(0)); }},
    {REDUCE_MAX, [](SourceOperator& op) { Reduction(op, "amax.default", op.Moved()); }},
    {REDUCE_MIN, [](SourceOperator& op) { Reduction(op, "amin.default", op.Moved()); }},
    {ABS, [](SourceOperator& op) { Function(op, "abs"); }},
    {EXP, [](SourceOperator& op) { Function(op, "exp"); }},
    {LOG, [](SourceOperator& op) { Function(op, "log"); }},
    {RSQRT, [](SourceOperator& op) { Function(op, "rsqrt"); }},
    {LOGISTIC, [](SourceOperator& op) { Function(op, "sigmoid"); }},
    {TANH, [](SourceOperator& op) { Function(op, "tanh"); }},
    {HARD_SWISH, [](SourceOperator& op) { Function(op, "hardswish"); }},
    {NEG, [](SourceOperator& op) { Function(op, "neg"); }, false},
    {SQUARE, [](SourceOperator& op) { Function(op, "square"); }, false},
    {SQRT, [](SourceOperator& op) { Function(op, "sqrt"); }, false},
    {SIN, [](SourceOperator& op) { Function(op, "sin"); }, false},
    {COS, [](SourceOperator& op) { Function(op, "cos"); }, false},
    {ELU, [](SourceOperator& op) { Function(op, "elu"); }, false},
    {GELU, TranslateGelu, false},
    {POW, TranslatePower, false},
    {L2_NORMALIZATION, TranslateL2Normalization, false},
    {RELU, [](SourceOperator& op) { op.Result(op.Activated(op.In(0), Activation::RELU)); }},
    {RELU6, [](SourceOperator& op) { op.Result(op.Activated(op.In(0), Activation::RELU6)); }},
    {RELU_N1_TO_1,
     [](SourceOperator& op) { op.Result(op.Activated(op.In(0), Activation::RELU_N1_TO_1)); }},
    {RELU_0_TO_1, [](SourceOperator& op) { op.Result(Clamp(op.g(), op.In(0), {0, 1})); }},
    {LEAKY_RELU,
     [](SourceOperator& op) {
       op.Result(
           LeakyRelu(op.g(), op.In(0), op.options<LeakyReluOptions>(Options::LeakyRelu).alpha()));
     }},
    {PRELU, TranslatePrelu},
    {SOFTMAX, TranslateSoftmax},
    {QUANTIZE, [](SourceOperator& op) { op.Result(op.In(0)); }},
    {DEQUANTIZE, [](SourceOperator& op) { op.Result(op.In(0)); }},
};

}  // namespace

std::span<const Translator> ComputingOperators() { return kComputingOperators; }

}  // namespace nforge::core::litert
