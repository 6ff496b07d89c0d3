#ifndef NFORGE_CORE_IR_PROGRAM_H_
#define NFORGE_CORE_IR_PROGRAM_H_

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/graph/graph.h"
#include "core/ir/constant.h"
#include "core/ir/op_kind.h"
#include "core/ir/quant.h"

namespace nforge::core::ir {

using TensorId = int;

struct Tensor {
  Shape shape;
  // Every tensor has one once the program is quantized.
  std::optional<Quant> quant;
  std::shared_ptr<const Constant> constant;
};

// Height, then width.
using Pair = std::array<int64_t, 2>;

struct Window {
  Pair size = {1, 1};
  Pair stride = {1, 1};
  Pair dilation = {1, 1};
  // LiteRT's SAME padding, which pools leave out of their windows. Otherwise there is none.
  bool same = false;

  int64_t extent(int axis) const { return (size[axis] - 1) * dilation[axis] + 1; }
  int64_t OutputSize(int axis, int64_t input) const;
  // Whether SAME padding gives `output` windows, of which the first starts at -`before`.
  bool SameGives(int axis, int64_t input, int64_t before, int64_t output) const;
};

struct Filter {
  // Symmetric int8, per tensor or along axis 0: [out, in, height, width], or for kFullyConnected
  // [out, ...] with the input's trailing axes.
  Constant weights;
  // Real values, one for each output channel.
  std::vector<double> bias;
  // The compiler made the weights from one real factor for each channel.
  bool is_gain = false;

  // The real value of one step of a channel's int32 sum.
  double AccumulatorStep(size_t channel, Quant input) const {
    const std::vector<float>& scales = weights.quantization()->scales;
    return static_cast<double>(input.scale) * scales[scales.size() == 1 ? 0 : channel];
  }
};

// A 1 x 1 depthwise filter. Each channel has one weight and a scale of its own, so rounding loses
// nothing.
std::shared_ptr<const Filter> GainFilter(std::span<const double> gains, std::vector<double> bias);

// The value of a max pool's padding, which is below every element and outside no range.
inline constexpr double kNeverSelected = std::numeric_limits<double>::quiet_NaN();

using Function = std::function<double(double)>;

// A function that is known at each of the 256 values of an 8-bit tensor.
std::shared_ptr<const Function> Tabulated(Quant input, std::vector<double> values);

struct Op {
  OpKind kind = OpKind::kReshape;
  absl::InlinedVector<TensorId, 2> inputs;
  TensorId output = -1;
  NodeId source = kNoNode;

  // The permutation of kTranspose, the axes of a reduction, or the axis of kConcat and kSoftmax.
  Dims axes;
  // For each axis, the start of kSlice or the leading size of a pad. The output's shape gives the
  // rest.
  Dims offsets;
  Window window;
  // The bounds of kClamp, or an activation fused into another operator.
  Interval bounds;
  // The value of kPad, the slope of kLeakyRelu, or for kFunction how many ramps it is to take.
  double value = 0;
  bool align_corners = false;
  // As Node::is_verbatim.
  bool is_verbatim = false;
  std::shared_ptr<const Filter> filter;
  std::shared_ptr<const Function> function;
  // While the program is framed: the layout in which the operator reads its operands.
  Permutation frame;
};

// An 8-bit tensor of the graph, as a program takes or returns it.
struct Port {
  NodeId node = kNoNode;
  TensorId tensor = -1;
  bool channels_last = false;
};

// Says that a tensor holds the result of one of the graph's quantize calls, so that a check can
// compare the two. It keeps no operator alive.
struct Label {
  NodeId node = kNoNode;
  TensorId tensor = -1;
  // Once layouts are applied, the order of the node's axes in the tensor's bytes.
  Permutation layout;
};

// How far a program has come. Each pass takes one phase.
enum class Phase : uint8_t {
  // In terms of real values. Only the inputs and the results of kRequantize have parameters.
  kSketch,
  // Every tensor has them.
  kQuantized,
  // Every operator has a frame.
  kFramed,
  // Shapes and axes are the model's own, and a filter's weights and bias are operands too.
  kLaidOut,
};

inline constexpr std::string_view kPhaseNames[] = {"sketch", "quantized", "framed", "laid_out"};
inline std::string_view Name(Phase phase) { return kPhaseNames[static_cast<int>(phase)]; }

// Operators in an order in which they can run.
struct Program {
  Phase phase = Phase::kSketch;
  std::vector<Tensor> tensors;
  std::vector<Op> ops;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Label> labels;

  const Shape& shape(TensorId id) const { return tensors[id].shape; }
  // Only of a tensor that has one.
  Quant quant(TensorId id) const { return tensors[id].quant.value_or(Quant{}); }
  const Constant* constant(TensorId id) const { return tensors[id].constant.get(); }

  TensorId AddTensor(Shape shape, std::optional<Quant> quant = std::nullopt);
  TensorId AddConstant(std::shared_ptr<const Constant> constant);
  TensorId AddConstant(Constant constant) {
    return AddConstant(std::make_shared<const Constant>(std::move(constant)));
  }
  // Gives the operator a new output tensor, and returns that.
  TensorId AddOp(Op op, Shape shape, std::optional<Quant> quant = std::nullopt);

  // For each tensor, the index of its operator, or -1.
  std::vector<int> Producers() const;
  // For each tensor, how many operands and outputs of the program it is.
  std::vector<int> UseCounts() const;
  // Drops the operators that no output depends on.
  void RemoveUnusedOps();
  // Calls `expand` in place of each matching operator. It adds others that write the same output.
  void ReplaceOps(absl::FunctionRef<bool(const Program&, const Op&)> matches,
                  absl::FunctionRef<void(Program&, const Op&)> expand);
};

// The multiply-accumulates of a convolution or matrix product, else 0.
int64_t CountMacs(const Program& program, const Op& op);

// The stored value that kPad adds.
int8_t PadValue(const Program& program, const Op& op);
inline bool PadsWithZeroPoint(const Program& program, const Op& op) {
  return PadValue(program, op) == program.quant(op.output).zero_point;
}

// The bounds that the NPU has a single operator for.
inline constexpr Interval kRelu = {0, kInfinity};
inline constexpr Interval kRelu6 = {0, 6};
inline constexpr Interval kRelu0To1 = {0, 1};
inline constexpr Interval kReluMinus1To1 = {-1, 1};
bool IsReluLike(Interval bounds);

// A pointwise operator's result for real operands.
double Evaluate(const Op& op, double a, double b = 0);

}  // namespace nforge::core::ir

#endif  // NFORGE_CORE_IR_PROGRAM_H_
