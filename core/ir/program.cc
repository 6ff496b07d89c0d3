#include "core/ir/program.h"

#include <utility>

#include "core/base/cost_limit.h"

namespace nforge::core::ir {

using enum OpKind;

int64_t Window::OutputSize(int axis, int64_t input) const {
  return CeilDiv(same ? input : input - extent(axis) + 1, stride[axis]);
}

bool Window::SameGives(int axis, int64_t input, int64_t before, int64_t output) const {
  const int64_t padding = std::max<int64_t>((output - 1) * stride[axis] + extent(axis) - input, 0);
  return output == CeilDiv(input, stride[axis]) && before == padding / 2;
}

std::shared_ptr<const Filter> GainFilter(std::span<const double> gains, std::vector<double> bias) {
  return std::make_shared<const Filter>(
      Filter{Constant::FromReals({std::ssize(gains), 1, 1, 1}, gains).QuantizedPerChannel(0),
             std::move(bias), /*is_gain=*/true});
}

std::shared_ptr<const Function> Tabulated(Quant input, std::vector<double> values) {
  CostLimit::Keep(std::ssize(values), sizeof(double));
  return std::make_shared<const Function>(
      [input, values = std::move(values)](double x) { return values[input.Stored(x) + 128]; });
}

TensorId Program::AddTensor(Shape shape, std::optional<Quant> quant) {
  tensors.push_back({std::move(shape), quant, nullptr});
  return static_cast<TensorId>(tensors.size()) - 1;
}

TensorId Program::AddConstant(std::shared_ptr<const Constant> constant) {
  const TensorId id = AddTensor(constant->shape(), constant->int8_quant());
  tensors[id].constant = std::move(constant);
  return id;
}

TensorId Program::AddOp(Op op, Shape shape, std::optional<Quant> quant) {
  CostLimit::Keep(sizeof(Op) + sizeof(Tensor) + op.inputs.size() * sizeof(TensorId));
  op.output = AddTensor(std::move(shape), quant);
  return ops.emplace_back(std::move(op)).output;
}

std::vector<int> Program::Producers() const {
  std::vector<int> producers(tensors.size(), -1);
  for (int i = 0; i < std::ssize(ops); ++i) producers[ops[i].output] = i;
  return producers;
}

std::vector<int> Program::UseCounts() const {
  std::vector<int> uses(tensors.size());
  for (const Op& op : ops) {
    for (const TensorId input : op.inputs) ++uses[input];
  }
  for (const Port& port : outputs) ++uses[port.tensor];
  return uses;
}

void Program::RemoveUnusedOps() {
  std::vector<bool> used(tensors.size());
  for (const Port& port : outputs) used[port.tensor] = true;
  for (auto op = ops.rbegin(); op != ops.rend(); ++op) {
    if (!used[op->output]) continue;
    for (const TensorId input : op->inputs) used[input] = true;
  }
  std::erase_if(ops, [&used](const Op& op) { return !used[op.output]; });
}

void Program::ReplaceOps(absl::FunctionRef<bool(const Program&, const Op&)> matches,
                         absl::FunctionRef<void(Program&, const Op&)> expand) {
  if (std::ranges::none_of(ops, [&](const Op& op) { return matches(*this, op); })) return;
  for (Op& op : std::exchange(ops, {})) {
    if (matches(*this, op)) {
      expand(*this, op);
    } else {
      ops.push_back(std::move(op));
    }
  }
}

int64_t CountMacs(const Program& program, const Op& op) {
  const Shape& input = program.shape(op.inputs[0]);
  const int64_t outputs = NumElements(program.shape(op.output));
  if (op.kind == kBatchMatMul) return outputs * input.back();
  if (!op.filter) return 0;
  const Shape& weights = op.filter->weights.shape();
  if (op.kind == kTransposeConv) return NumElements(input) * (NumElements(weights) / weights[1]);
  return outputs * (NumElements(weights) / weights[0]);
}

int8_t PadValue(const Program& program, const Op& op) {
  return std::isnan(op.value) ? int8_t{-128} : program.quant(op.output).Stored(op.value);
}

bool IsReluLike(Interval bounds) {
  return bounds == kRelu || bounds == kRelu6 || bounds == kRelu0To1 || bounds == kReluMinus1To1;
}

double Evaluate(const Op& op, double a, double b) {
  switch (op.kind) {
    case kAdd:
      return a + b;
    case kSub:
      return a - b;
    case kMul:
      return a * b;
    case kDivide:
      return a / b;
    case kFunction:
      return (*op.function)(a);
    case kMaximum:
      return std::max(a, b);
    case kMinimum:
      return std::min(a, b);
    case kPrelu:
      return a >= 0 ? a : a * b;
    case kAbs:
      return std::abs(a);
    case kExp:
      return std::exp(a);
    case kLog:
      return std::log(a);
    case kRsqrt:
      return 1 / std::sqrt(a);
    case kSigmoid:
      return 1 / (1 + std::exp(-a));
    case kTanh:
      return std::tanh(a);
    case kHardSwish:
      return a * kRelu6.Clamp(a + 3) / 6;
    case kLeakyRelu:
      return a >= 0 ? a : a * op.value;
    case kClamp:
      return op.bounds.Clamp(a);
    default:
      return a;
  }
}

}  // namespace nforge::core::ir
