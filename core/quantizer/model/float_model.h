#ifndef NFORGE_CORE_QUANTIZER_MODEL_FLOAT_MODEL_H_
#define NFORGE_CORE_QUANTIZER_MODEL_FLOAT_MODEL_H_

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/builtins/folded_constants.h"
#include "core/frontend/litert/translate.h"
#include "core/ir/builder.h"
#include "core/ops/verified_graph.h"

namespace nforge::core::quantizer {

using ir::Interval;
using ir::Op;
using ir::TensorId;
using enum ir::OpKind;

// A tensor holds a graph node's values, in the same order. Element i has been divided by
// divisors[i / run % divisors.size()], unless there are none.
struct Twin {
  NodeId node = kNoNode;
  std::vector<float> divisors;
  int64_t run = 1;
};

// What the quantizer knows of a tensor besides its shape.
struct Notes {
  DataType type = DataType::kFloat32;
  // Its range, where that follows from how it is used and not from the samples.
  std::optional<Interval> within;
  // Its readers give the same for any value below this.
  double floor = -ir::kInfinity;
  // Its range must be this many times what the samples have, since new samples will go beyond them.
  double room = 1;
  // Its operator stays on the CPU.
  bool in_float = false;
  // Its channels have been divided by factors.
  bool is_equalized = false;
  // For the result of a linear layer after a norm: it is the same with or without the rows' means.
  bool ignores_mean = false;
  // For a norm's input: what each channel has been divided by. Empty for ones.
  std::vector<double> divisors;
  // A rewrite that changes the tensor's values must change or clear this.
  Twin twin;
};

// The whole float graph as one sketch. Lowering has reduced it to a few kinds of operator, so the
// quantizer's passes need to know nothing of PyTorch's. A call that has no lowering is a kOpaque
// for each of its results. That has the call's operands, and the result's number in `axes`. With
// no number, it only gives the real values of an integer or boolean tensor.
struct FloatModel {
  // Positions among the program's inputs and outputs.
  struct State {
    int input = 0;
    int output = 0;
  };

  Notes& notes(TensorId id) const {
    all_notes.resize(program.tensors.size());
    return all_notes[id];
  }
  const Shape& shape(TensorId id) const { return program.shape(id); }
  bool IsActivation(TensorId id) const {
    return program.constant(id) == nullptr && notes(id).type == DataType::kFloat32;
  }

  const VerifiedGraph& graph;
  const FoldedConstants& constants;
  // Null unless the graph is a .tflite's.
  const litert::Original* original = nullptr;
  const Translation* translation = nullptr;
  // Its inputs are the graph's inputs and then its buffers. Its outputs are the graph's, and then
  // the buffers' new values.
  ir::Program program;
  std::vector<State> states;
  mutable std::vector<Notes> all_notes;
};

inline bool IsCast(const Op& op) { return op.kind == kOpaque && op.axes.empty(); }

// Picks rows of a constant float table, which is its first input.
bool IsLookup(const FloatModel& model, const Op& op);

// A convolution or a linear layer.
inline bool IsLayer(const Op& op) { return op.filter && !IsNorm(op.kind); }

// The axis of a layer's input and of its result that has the channels.
inline constexpr int kChannelAxis = 1;

// Of a constant whose values are all the same.
std::optional<double> ScalarOf(const ir::Program& program, TensorId id);

// Of a binary operator with one constant operand: the other operand, and then the constant.
std::optional<std::pair<TensorId, TensorId>> WithConstant(const ir::Program& program, const Op& op);

// For each tensor, the positions of the operators that read it, once for each use. An output of
// the model also has kOutside.
inline constexpr int kOutside = -1;
std::vector<std::vector<int>> ReadersOf(const ir::Program& program);

// Calls `replace` for each operator, with its position. That may add others and return the tensor
// that takes the place of the operator's result, or return -1 to keep it. What is then unused goes.
void Rewrite(FloatModel& model,
             absl::FunctionRef<TensorId(ir::Builder&, const Op&, int position)> replace);

// Removes the reshapes that change nothing, and the transposes that undo each other.
void RemoveCopies(FloatModel& model);

std::vector<float> FloatsOf(const ir::Constant& constant);
ir::Constant FloatConstant(Shape shape, std::span<const float> values);

// x times a gain, plus a bias, for each index of an axis. It is a depthwise convolution, in which
// each gain has a scale of its own.
TensorId ApplyGains(ir::Builder& b, TensorId x, int axis, std::span<const double> gains,
                    std::vector<double> biases = {});

// x is [rows, in], and the weights are [out, in].
TensorId ApplyLinear(ir::Builder& b, TensorId x, ir::Constant weights,
                     std::vector<double> biases = {});

// As torch.matmul, for tensors of at least two axes. It throws Refusal if they do not fit.
TensorId MultiplyMatrices(ir::Builder& b, TensorId left, TensorId right);

// The function of a kFunction that is no call of the graph, besides ir::SquareRoot.
double ErrorFunction(double x);
bool IsErrorFunction(const Op& op);

}  // namespace nforge::core::quantizer

#endif  // NFORGE_CORE_QUANTIZER_MODEL_FLOAT_MODEL_H_
