#include "core/quantizer/model/float_runs.h"

#include <algorithm>
#include <map>
#include <utility>

#include "core/base/refusal.h"
#include "core/base/status_macros.h"
#include "core/base/strided_copy.h"
#include "core/base/text.h"
#include "core/builtins/float_call.h"
#include "core/builtins/float_sketch.h"
#include "core/ir/norm.h"
#include "core/litert/costs.h"

namespace nforge::core::quantizer {
namespace {

using builtins::Builtin;

class RunWriter {
 public:
  explicit RunWriter(const FloatModel& model)
      : model_(model), program_(model.program), writer_(program_, b_, {}) {}

  // `places` gets the tensor that holds each watched one, and the order of its axes.
  litert::Document Write(std::span<const TensorId> watched,
                         std::vector<std::pair<int, Permutation>>& places) && {
    std::vector<int> inputs, outputs, final_index;
    for (const ir::Port& port : program_.inputs) {
      inputs.push_back(b_.AddTensor({.type = builtins::HeldType(model_.notes(port.tensor).type),
                                     .shape = program_.shape(port.tensor)}));
      writer_.Set(port.tensor, inputs.back());
    }
    for (const Op& op : program_.ops) {
      const Node& node = model_.graph[op.source];
      try {
        b_.set_name(node.name);
        Add(op);
      } catch (const Refusal& refusal) {
        Refuse("node ", Quoted(node.name), ": calibrating needs a kernel for ",
               Printable(node.shown_op()), ", and ", refusal.what());
      }
    }
    outputs.reserve(program_.outputs.size());
    for (const ir::Port& port : program_.outputs) outputs.push_back(writer_.AsSet(port.tensor));
    for (const TensorId id : watched)
      places.push_back(b_.Untransposed(
          Rank(b_.shape(writer_.AsSet(id))) == 0 ? writer_.AsSet(id) : writer_.Tensor(id)));
    litert::Document document = {{std::move(b_).Finish(inputs, outputs, &final_index)}};
    for (auto& [tensor, order] : places) tensor = final_index[tensor];
    return document;
  }

 private:
  void Add(const Op& op) {
    if (op.kind != kOpaque && op.kind != kFunction && !IsComposite(op.kind)) return writer_.Add(op);
    if (op.kind == kOpaque && !IsCast(op)) return writer_.Set(op.output, ResultOfCall(op));
    const int x = writer_.Tensor(op.inputs[0]);
    writer_.Set(op.output, IsCast(op) ? b_.Cast(x, litert::TensorType::FLOAT32)
                           : op.kind == kDivide
                               ? b_.Binary(Builtin::DIV, x, writer_.Tensor(op.inputs[1]))
                           : op.kind == kFunction ? Function(op, x)
                                                  : Norm(op, x));
  }

  int Function(const Op& op, int x) {
    if (IsSquareRoot(op)) return b_.Unary(Builtin::SQRT, x);
    if (IsErrorFunction(op)) return b_.Unary(Builtin::CUSTOM, x);
    const auto operand = [&](NodeId id) { return b_.Reshape(x, model_.graph[id].type().shape); };
    return builtins::BuildFloatCall(model_.graph, op.source, model_.constants, b_, operand)[0];
  }

  int Norm(const Op& op, int x) {
    Require(IsNorm(op.kind), "there is none");
    const Shape in = b_.shape(x), along = {1, 1, in[2], in[3]};
    const Dims axes = in[1] > 1 ? Dims{1, 3} : Dims{3};
    if (op.kind == kStandardize) x = b_.Binary(Builtin::SUB, x, b_.Reduce(Builtin::MEAN, x, axes));
    const int variance = b_.Reduce(Builtin::MEAN, b_.Unary(Builtin::SQUARE, x), axes);
    x = b_.Binary(Builtin::MUL, x,
                  b_.Unary(Builtin::RSQRT, b_.Binary(Builtin::ADD, variance, op.value)));
    x = b_.Binary(Builtin::MUL, x, b_.Constant(op.filter->weights.Reshaped(along)));
    return b_.Binary(Builtin::ADD, x, b_.Constant(ir::Constant::FromReals(along, op.filter->bias)));
  }

  int ResultOfCall(const Op& op) {
    const auto [entry, is_new] = calls_.try_emplace(op.source);
    const auto operand = [&](NodeId id) {
      const std::span<const NodeId> operands = model_.graph.operands[op.source];
      const TensorType& type = model_.graph[id].type();
      const int x = writer_.Tensor(op.inputs[std::ranges::find(operands, id) - operands.begin()]);
      return b_.Cast(b_.Reshape(x, type.shape), builtins::HeldType(type.type));
    };
    if (is_new)
      entry->second =
          model_.graph[op.source].op == kCarriedOp
              ? Carry(op.source, operand)
              : builtins::BuildFloatCall(model_.graph, op.source, model_.constants, b_, operand);
    const int result = entry->second.at(op.axes[0]);
    Require(result >= 0, "only its first result is computed");
    return result;
  }

  std::vector<int> Carry(NodeId id, absl::FunctionRef<int(NodeId)> operand) {
    Require(model_.original != nullptr, "there is none");
    const litert::Document::Subgraph& source = model_.original->document.subgraphs[0];
    litert::Document::Operator op = source.operators[model_.translation->sources[id].position];
    Require(litert::CalledSubgraphs(op).empty() && !op.outputs.empty(),
            "it calls a subgraph, or has no result");
    for (int& tensor : op.inputs) {
      if (tensor >= 0)
        tensor = model_.original->nodes[tensor] != kNoNode ? operand(model_.original->nodes[tensor])
                                                           : b_.AddTensor(source.tensors[tensor]);
    }
    for (int& tensor : op.outputs) tensor = b_.AddTensor(source.tensors[tensor]);
    op.intermediates.clear();
    b_.AddOperator(op);
    return op.outputs;
  }

  const FloatModel& model_;
  const ir::Program& program_;
  builtins::SubgraphBuilder b_{builtins::Runtime::kEvaluator};
  builtins::SketchWriter writer_;
  std::map<NodeId, std::vector<int>> calls_;
};

}  // namespace

Dims TensorValues::Strides() const {
  return Permute(ContiguousStrides(Permute(shape, order)), Inverse(order));
}

std::span<const float> TensorValues::RowMajor(std::vector<float>& buffer) const {
  if (IsContiguous(shape, order)) return values;
  buffer.resize(values.size());
  StridedCopy(reinterpret_cast<const char*>(values.data()), shape, Strides(), sizeof(float),
              reinterpret_cast<char*>(buffer.data()));
  return buffer;
}

FloatRuns::FloatRuns(const FloatModel& model, std::span<const TensorId> watched,
                     const Samples& samples)
    : samples_(samples), states_(model.states), tensor_of_(model.program.tensors.size(), -1) {
  std::vector<std::pair<int, Permutation>> places;
  const litert::Document document = RunWriter(model).Write(watched, places);
  std::vector<bool> observed(document.subgraphs[0].tensors.size());
  watched_.resize(observed.size());
  for (size_t i = 0; i < watched.size(); ++i) {
    const auto& [tensor, order] = places[i];
    if (tensor < 0 || NumElements(model.shape(watched[i])) == 0) continue;
    const Shape& shape = model.shape(watched[i]);
    observed[tensor_of_[watched[i]] = tensor] = true;
    watched_[tensor].push_back(
        {watched[i], shape, order.empty() ? IdentityPermutation(Rank(shape)) : order});
  }
  absl::StatusOr<evaluate::Executable> prepared =
      evaluate::Executable::Prepare(document, std::move(observed));
  if (!prepared.ok()) Refuse(prepared.status().message());
  executable_ = *std::move(prepared);
  for (size_t tensor = 0; tensor < watched_.size(); ++tensor) {
    for (const Watched& each : watched_[tensor])
      Require(NumElements(each.shape) <= NumElements(executable_.graph().tensors[tensor].shape),
              "a tensor is smaller than the model declares");
  }
  for (const FloatModel::State& state : states_) {
    const Node& node = model.graph[model.program.inputs[state.input].node];
    first_values_.push_back(node.kind != Node::kState
                                ? std::vector<double>(NumElements(node.type().shape))
                                : ir::Constant(node.type().type, PadToRank(node.type().shape, 1),
                                               SharedBytes::Borrow(node.data))
                                      .Reals());
  }
}

void FloatRuns::Show(int thread, int64_t sample, int tensor, char* data, Observer observe) const {
  for (const auto& [id, shape, order] : watched_[tensor])
    observe(
        thread, sample, id,
        {{reinterpret_cast<float*>(data), static_cast<size_t>(NumElements(shape))}, shape, order});
}

absl::Status FloatRuns::RunTogether(const evaluate::Crew& crew, int64_t count,
                                    std::span<const TensorId> stops, Observer gather,
                                    absl::FunctionRef<void(TensorId)> conclude,
                                    Observer observe) const {
  Runners runners(executable_, static_cast<int>(count));
  for (size_t index = 0; index < stops.size(); ++index) {
    const evaluate::Crew quiet = {.threads = crew.threads, .share = crew.share};
    NFORGE_RETURN_IF_ERROR(quiet.Run(count, [&](int thread, int64_t sample) {
      evaluate::Runner& runner = runners[static_cast<int>(sample)];
      const auto show = [&](int tensor, char* data) {
        Show(thread, sample, tensor, data, observe);
      };
      if (index == 0) {
        samples_.Feed(sample * samples_.count() / count, runner);
      } else {
        show(tensor_of_[stops[index - 1]], runner.data(tensor_of_[stops[index - 1]]));
      }
      const int stop = tensor_of_[stops[index]];
      runner.RunUntil(stop, show);
      Show(thread, sample, stop, runner.data(stop), gather);
    }));
    conclude(stops[index]);
    if (crew.on_progress)
      NFORGE_RETURN_IF_ERROR(crew.on_progress(static_cast<int64_t>(index) + 1, std::ssize(stops)));
  }
  return absl::OkStatus();
}

absl::Status FloatRuns::Run(const evaluate::Crew& crew, Observer observe,
                            absl::FunctionRef<void(int)> merge, int64_t most) const {
  const bool has_state = !states_.empty() || executable_.has_state();
  const int64_t count = std::min(most, samples_.count());
  const SampleRuns runs(crew, count, executable_.work(), has_state);
  Runners runners(executable_, runs.threads());
  std::vector<std::string> carried(states_.size());
  return runs.ForEach(
      [&](int thread, int64_t position) {
        const int64_t sample = has_state ? position : position * samples_.count() / count;
        evaluate::Runner& runner = runners[thread];
        for (size_t i = 0; i < states_.size(); ++i) {
          if (samples_.StartsSequence(sample)) {
            evaluate::WriteReals<double>(executable_.input(states_[i].input), first_values_[i],
                                         runner.input(states_[i].input));
          } else {
            std::ranges::copy(carried[i], runner.input(states_[i].input));
          }
        }
        samples_.Feed(sample, runner);
        runner.Run([&](int tensor, char* data) { Show(thread, position, tensor, data, observe); });
        for (size_t i = 0; i < states_.size(); ++i)
          carried[i].assign(runner.output(states_[i].output),
                            evaluate::BytesOf(executable_.output(states_[i].output)));
      },
      merge);
}

}  // namespace nforge::core::quantizer
