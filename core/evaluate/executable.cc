#include "core/evaluate/executable.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <span>
#include <stdexcept>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/base/cost_limit.h"
#include "core/base/refusal.h"
#include "core/base/text.h"
#include "core/evaluate/fold.h"
#include "core/evaluate/simplify.h"
#include "core/ir/liveness.h"
#include "core/ir/placement.h"
#include "core/litert/costs.h"
#include "core/litert/in_float.h"
#include "core/litert/shapes.h"

namespace nforge::core::evaluate {
namespace {

constexpr int kMaxCallDepth = 8;
constexpr size_t kMaxRoutines = 256;
constexpr int64_t kMaxRunnerBytes = int64_t{4} << 30;

// A Refusal that names its operator already.
class Unrunnable : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

bool IsSteering(Builtin code) {
  using enum Builtin;
  return code == VAR_HANDLE || code == READ_VARIABLE || code == ASSIGN_VARIABLE ||
         code == CALL_ONCE || code == IF || code == WHILE;
}

bool IsView(const Document::Subgraph& graph, const Document::Operator& op) {
  return (op.code == Builtin::RESHAPE || op.code == Builtin::SQUEEZE ||
          op.code == Builtin::EXPAND_DIMS) &&
         !graph.tensors[op.inputs[0]].is_variable && graph.tensors[op.inputs[0]].data.size() == 0;
}

}  // namespace

class Executable::Planner {
 public:
  Planner(const Document& document, Executable& result) : document_(document), result_(result) {}

  // `caller` and `arguments` give the shapes of the inputs. Returns the routine's number.
  int Add(int subgraph, int depth, const Document::Subgraph* caller = nullptr,
          std::span<const int> arguments = {}) {
    Require(subgraph >= 0 && subgraph < std::ssize(document_.subgraphs),
            "its subgraph does not exist");
    Require(depth <= kMaxCallDepth && result_.routines_.size() < kMaxRoutines,
            "subgraphs call too many others");
    const int number = static_cast<int>(result_.routines_.size());
    Routine& routine = result_.routines_.emplace_back(Routine{document_.subgraphs[subgraph]});
    Document::Subgraph& graph = routine.graph;
    CostLimit::Keep(std::ssize(graph.tensors) + std::ssize(graph.operators), 512);
    Require(caller == nullptr || arguments.size() == graph.inputs.size(),
            "its subgraph has other inputs");
    for (size_t i = 0; i < arguments.size(); ++i) {
      Require(arguments[i] >= 0, "it lacks an input");
      graph.tensors[graph.inputs[i]].shape = caller->tensors[arguments[i]].shape;
    }
    for (const int id : graph.inputs) graph.tensors[id].data = {};
    ResolveShapes(graph, Folding::kAllConstants);
    std::vector<bool> observed = depth == 0 ? result_.observed_ : std::vector<bool>();
    observed.resize(graph.tensors.size());
    TabulateFunctions(graph, observed);
    observed.resize(graph.tensors.size());
    const std::vector<ir::Interval> fused = FuseClamps(graph, observed);
    is_ready_.emplace_back(graph.tensors.size());
    for (const int id : graph.inputs) Define(graph, id);
    const std::vector<Document::Operator> operators = std::exchange(graph.operators, {});
    for (size_t i = 0; i < operators.size(); ++i) {
      try {
        AddOperator(routine, operators[i], fused[i], depth);
      } catch (const Refusal& refusal) {
        const std::vector<int>& outputs = operators[i].outputs;
        throw Unrunnable(absl::StrCat(
            "the operator ", operators[i].name(),
            outputs.empty() ? "" : " that computes " + Quoted(graph.tensors[outputs[0]].name),
            " cannot be run: ", refusal.what()));
      }
    }
    for (const int id : graph.outputs) Use(graph, id, /*is_packed=*/false);
    is_ready_.pop_back();
    observed.resize(graph.tensors.size());
    Place(routine, observed);
    return number;
  }

 private:
  void Define(const Document::Subgraph& graph, int id) {
    const Document::Tensor& tensor = graph.tensors[id];
    if (!litert::IsPlausible(tensor.shape))
      Refuse("a tensor has the shape ", ToString(tensor.shape));
    is_ready_.back().resize(graph.tensors.size());
    Require(!is_ready_.back()[id] && tensor.data.size() == 0, "a tensor is written twice");
    is_ready_.back()[id] = true;
    result_.work_ += 4 * NumElements(tensor.shape);
  }

  // A kernel makes its own copy of weights, so those need no slack.
  void Use(Document::Subgraph& graph, int id, bool is_packed) {
    Document::Tensor& tensor = graph.tensors[id];
    is_ready_.back().resize(graph.tensors.size());
    if (is_ready_.back()[id]) return;
    if (tensor.is_variable || (tensor.data.size() == 0 && NumElements(tensor.shape) == 0)) {
      result_.has_state_ |= tensor.is_variable;
      tensor.data = {};
      return Define(graph, id);
    }
    Require(tensor.data.size() > 0, "nothing has computed ", Quoted(tensor.name));
    Require(litert::IsPlausible(tensor.shape) && BytesOf(tensor) == tensor.data.size(),
            "a constant's bytes do not fill its shape");
    if (is_packed && reinterpret_cast<uintptr_t>(tensor.data.data()) % BytesOf(tensor.type) == 0)
      return;
    CostLimit::Keep(std::ssize(tensor.data.view()));
    std::string copy(tensor.data.size() + kSlackBytes, '\0');
    std::memcpy(copy.data(), tensor.data.data(), tensor.data.size());
    tensor.data = SharedBytes(std::move(copy)).Slice(0, tensor.data.size());
    is_ready_.back()[id] = true;
  }

  void AddOperator(Routine& routine, const Document::Operator& op, ir::Interval fused, int depth,
                   bool may_widen = true) {
    Document::Subgraph& graph = routine.graph;
    Require(op.custom_code != "NeutronGraph",
            "only the NPU runs microcode. Use the model.tflite that the converter was given");
    const int64_t macs = litert::MacsOf(graph, op);
    for (size_t i = 0; i < op.inputs.size(); ++i) {
      if (op.inputs[i] >= 0)
        Use(graph, op.inputs[i], i == 1 && macs > 0 && op.code != Builtin::SVDF);
    }
    if (IsSteering(op.code)) return AddSteering(routine, op, depth);
    const std::optional<std::vector<Shape>> shapes = ResultShapes({graph, op});
    if (!shapes) Refuse("there is no kernel for it, or a shape depends on the data");
    Require(shapes->size() == op.outputs.size(), "it has the wrong number of results");
    for (size_t i = 0; i < op.outputs.size(); ++i) {
      Require(litert::IsPlausible((*shapes)[i]) && !is_ready_.back()[op.outputs[i]],
              "its result is too large, or written twice");
      graph.tensors[op.outputs[i]].shape = (*shapes)[i];
      // Kernels keep tables for each row of a result. 2²⁴ rows are an image of 4,096 × 4,096.
      const Shape& out = (*shapes)[i];
      Require(macs == 0 || out.empty() || Product(out, 0, Rank(out) - 1) <= 1 << 24,
              "its result has over 2^24 pixels or rows");
      CostLimit::Use(NumElements((*shapes)[i]) / 8);
    }
    Preparation preparation(graph, op, fused, &packed_);
    if (Kernel kernel = PrepareKernel(preparation)) {
      for (const int id : op.outputs) Define(graph, id);
      result_.scratch_bytes_ = std::max(result_.scratch_bytes_, preparation.scratch_bytes());
      result_.work_ += std::min(litert::MacsOf(graph, op), int64_t{1} << 44) + 200;
      return routine.steps.push_back({op, std::move(kernel)});
    }
    // TFLite Micro has no kernel for these types either, so there are no bits to match.
    if (may_widen) litert::AddInFloat(graph, op);
    const std::vector<Document::Operator> widened = std::exchange(graph.operators, {});
    if (widened.empty())
      Refuse("there is no kernel for it on ",
             op.inputs.empty() || op.inputs[0] < 0
                 ? "nothing"
                 : litert::TypeName(graph.tensors[op.inputs[0]].type));
    is_ready_.back().resize(graph.tensors.size());
    for (const Document::Operator& part : widened)
      AddOperator(routine, part, part.code == op.code ? fused : ir::Interval(), depth, false);
  }

  void AddSteering(Routine& routine, const Document::Operator& op, int depth) {
    using enum Builtin;
    Document::Subgraph& graph = routine.graph;
    const litert::OperatorView view(graph, op);
    Step step = {op};
    if (op.code == VAR_HANDLE) {
      Require(view.output().type == TensorType::RESOURCE, "its result is no handle");
      graph.tensors[op.outputs[0]].shape = {};
      std::vector<std::string>& names = result_.variables_;
      const std::string_view name = flatbuffers::GetStringView(
          view.options<litert::VariableOptions>(Options::Variable).name());
      step.targets = {static_cast<int>(std::ranges::find(names, name) - names.begin())};
      if (step.targets[0] == std::ssize(names)) names.emplace_back(name);
      result_.has_state_ = true;
    } else if (op.code == READ_VARIABLE || op.code == ASSIGN_VARIABLE) {
      Require(view.input(0).type == TensorType::RESOURCE && NumElements(view.input(0).shape) == 1 &&
                  (op.code == READ_VARIABLE ? view.output_count() == 1 : view.Has(1)),
              "it lacks its variable or its value");
    } else {
      const std::span<const int> arguments =
          std::span(op.inputs).subspan(op.code == IF && view.Has(0) ? 1 : 0);
      for (const int subgraph : litert::CalledSubgraphs(op))
        step.targets.push_back(Add(subgraph, depth + 1, &graph, arguments));
      CheckCall(graph, step);
    }
    for (const int id : op.outputs) Define(graph, id);
    routine.steps.push_back(std::move(step));
  }

  // The results get the shapes that the last subgraph gives them.
  void CheckCall(Document::Subgraph& graph, const Step& step) const {
    const Document::Operator& op = step.op;
    if (op.code == Builtin::CALL_ONCE)
      return Require(step.targets.size() == 1 && op.inputs.empty() && op.outputs.empty(),
                     "it has operands");
    Require(step.targets.size() == 2 && !op.inputs.empty() && op.inputs[0] >= 0,
            "it lacks a subgraph or an operand");
    const Document::Subgraph &first = result_.routines_[step.targets[0]].graph,
                             &last = result_.routines_[step.targets[1]].graph;
    Require(last.outputs.size() == op.outputs.size(), "its subgraph has other results");
    for (size_t i = 0; i < op.outputs.size(); ++i)
      graph.tensors[op.outputs[i]].shape = last.tensors[last.outputs[i]].shape;
    const bool is_loop = op.code == Builtin::WHILE;
    Require(is_loop ? first.outputs.size() == 1 && op.inputs.size() == op.outputs.size()
                    : first.outputs.size() == op.outputs.size(),
            "its subgraph has other results");
    const Document::Tensor& condition =
        is_loop ? first.tensors[first.outputs[0]] : graph.tensors[op.inputs[0]];
    Require(condition.type == TensorType::BOOL && NumElements(condition.shape) == 1,
            "its condition is not one boolean");
  }

  // A view shares its operand's memory, unless an observer might overwrite one of the two.
  static void Place(Routine& routine, const std::vector<bool>& observed) {
    const Document::Subgraph& graph = routine.graph;
    const int count = static_cast<int>(routine.steps.size());
    std::vector<int> owner(graph.tensors.size(), -1);
    ir::Liveness liveness(owner.size(), count);
    const auto touch = [&](int id, int step) {
      if (id < 0 || graph.tensors[id].data.size() > 0) return;
      if (owner[id] < 0) {
        liveness.SetBytes(owner[id] = id,
                          CeilDiv(BytesOf(graph.tensors[id]), kSlackBytes) * kSlackBytes);
        liveness.Write(id, graph.tensors[id].is_variable ? -1 : step);
      }
      liveness.Read(owner[id], graph.tensors[id].is_variable ? count : step);
    };
    // The caller writes the inputs, and may read them afterwards.
    for (const int id : graph.inputs) {
      touch(id, -1);
      touch(id, count);
    }
    for (int i = 0; i < count; ++i) {
      Step& step = routine.steps[i];
      for (const int id : step.op.inputs) touch(id, i);
      if (IsView(graph, step.op) && !observed[step.op.outputs[0]]) {
        owner[step.op.outputs[0]] = owner[step.op.inputs[0]];
        step.kernel = [](const Operands&) {};
      }
      for (const int id : step.op.outputs) touch(id, i);
    }
    for (const int id : graph.outputs) touch(id, count);
    std::vector<ir::Lifetime> blocks;
    std::vector<size_t> block_of(owner.size());
    for (int id = 0; id < std::ssize(owner); ++id) {
      block_of[id] = blocks.size();
      if (owner[id] == id) blocks.push_back(liveness[id]);
    }
    const std::vector<int64_t> offsets = ir::PlaceBlocks(blocks);
    for (const int id : owner) routine.offsets.push_back(id < 0 ? -1 : offsets[block_of[id]]);
    routine.bytes = ir::Extent(blocks, offsets) + kSlackBytes;
  }

  const Document& document_;
  Executable& result_;
  // For each routine that is being planned, the tensors that have their values by now.
  std::vector<std::vector<bool>> is_ready_;
  PackedWeights packed_;
};

absl::StatusOr<Executable> Executable::Prepare(const Document& document,
                                               std::vector<bool> observed) try {
  Require(document.lost.empty(), "it has ", document.lost);
  Executable result;
  result.observed_ = std::move(observed);
  Planner(document, result).Add(0, 0);
  result.observed_.resize(result.graph().tensors.size());
  Require(result.runner_bytes() <= kMaxRunnerBytes, "its tensors take ",
          FormatBytes(result.runner_bytes()), ", and the limit is ", FormatBytes(kMaxRunnerBytes));
  return result;
} catch (const Unrunnable& error) {
  return absl::FailedPreconditionError(error.what());
} catch (const Refusal& refusal) {
  return absl::FailedPreconditionError(absl::StrCat("the model cannot be run: ", refusal.what()));
}

int64_t Executable::runner_bytes() const {
  int64_t bytes = scratch_bytes_;
  for (const Routine& routine : routines_) bytes += routine.bytes;
  return bytes;
}

}  // namespace nforge::core::evaluate
