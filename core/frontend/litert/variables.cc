#include "core/frontend/litert/variables.h"

#include "core/evaluate/fold.h"
#include "core/frontend/litert/source_operator.h"

namespace nforge::core::litert {
namespace {

using enum Builtin;

std::string NameOfVariable(const Document::Operator& handle) {
  return std::string(
      flatbuffers::GetStringView(handle.options.As<VariableOptions>(Options::Variable).name()));
}

}  // namespace

Variables::Variable* Variables::VariableOf(const Document::Operator& op) {
  if ((op.code != READ_VARIABLE && op.code != ASSIGN_VARIABLE) || op.inputs.empty()) return nullptr;
  const auto found = handles_.find(op.inputs[0]);
  return found == handles_.end() ? nullptr : found->second;
}

std::vector<Ref> Variables::Predecessors(const Document::Operator& op) {
  if (!evaluate::HasEffects(document_.subgraphs[0], op)) return {};
  const Variable* variable = VariableOf(op);
  std::vector<Ref> before =
      variable != nullptr ? std::vector{variable->last_access} : since_barrier_;
  before.push_back(barrier_);
  std::erase_if(before, [](Ref x) { return !x; });
  return before;
}

void Variables::Note(const Document::Operator& op, Ref node) {
  if (op.code == VAR_HANDLE && op.outputs.size() == 1)
    handles_[op.outputs[0]] = &variables_[NameOfVariable(op)];
  if (Variable* variable = VariableOf(op)) {
    since_barrier_.push_back(variable->last_access = node);
  } else if (evaluate::HasEffects(document_.subgraphs[0], op)) {
    barrier_ = node;
    since_barrier_.clear();
  }
}

void Variables::ReadFirstValues(GraphWriter& g, int subgraph) {
  Require(subgraph > 0 && subgraph < std::ssize(document_.subgraphs),
          "its subgraph does not exist");
  const Document::Subgraph& graph = document_.subgraphs[subgraph];
  absl::flat_hash_map<int, std::string> names;
  for (const Document::Operator& op : graph.operators) {
    if (op.code == VAR_HANDLE && op.outputs.size() == 1) {
      names[op.outputs[0]] = NameOfVariable(op);
      continue;
    }
    Require(op.code == ASSIGN_VARIABLE && op.inputs.size() == 2 && names.contains(op.inputs[0]) &&
                op.inputs[1] >= 0,
            "it does more than give variables their first values");
    const std::string& name = names[op.inputs[0]];
    Variable& variable = variables_[name];
    variable.state = variable.value =
        g.Name(g.State(ConstantOf(graph.tensors[op.inputs[1]])), name);
  }
}

bool Variables::Translate(GraphWriter& g, const Document::Operator& op, std::vector<Ref>& values) {
  if (op.code == CALL_ONCE)
    ReadFirstValues(g, op.options.As<CallOnceOptions>(Options::CallOnce).subgraph());
  if (op.code == VAR_HANDLE) Note(op, {});
  Variable* variable = VariableOf(op);
  if (variable == nullptr) return op.code == CALL_ONCE || op.code == VAR_HANDLE;
  const bool reads = op.code == READ_VARIABLE;
  Require(variable->state && op.outputs.size() == (reads ? 1 : 0) &&
              op.inputs.size() == (reads ? 1 : 2) && op.inputs.back() >= 0,
          "its variable has no first value");
  const int id = reads ? op.outputs[0] : op.inputs[1];
  const Document::Tensor& tensor = document_.subgraphs[0].tensors[id];
  Require(g.shape(variable->state) == tensor.shape &&
              g.type(variable->state) == DataTypeOf(tensor.type),
          "its variable changes its type or shape");
  if (reads) {
    values[id] = variable->value;
  } else {
    variable->value =
        values[id] ? values[id] : g.Constant(ConstantOf(tensor).WithoutQuantization());
  }
  return true;
}

void Variables::AddUpdates(GraphWriter& g) const {
  for (const auto& [name, variable] : variables_) {
    if (variable.state) g.UpdateState(variable.state, variable.value);
  }
}

}  // namespace nforge::core::litert
