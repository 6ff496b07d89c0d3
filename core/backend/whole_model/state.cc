#include "core/backend/whole_model/state.h"

namespace nforge::core::whole {
namespace {

using enum Builtin;

int AddHandle(SubgraphBuilder& b, const Node& state) {
  const std::string name(state.name);
  b.set_name(name);
  return b.Add(
      VAR_HANDLE, {}, {.type = litert::TensorType::RESOURCE},
      OptionsTable::Make(Options::Variable, litert::CreateVariableOptionsDirect, "", name.c_str()));
}

}  // namespace

void State::Read(Document& document) {
  if (graph_.state_updates.empty()) return;
  b_.AddKept({.code = CALL_ONCE,
              .options = OptionsTable::Make(Options::CallOnce, litert::CreateCallOnceOptions,
                                            static_cast<int>(document.subgraphs.size()))});
  SubgraphBuilder first_values;
  for (const auto& [id, value] : graph_.state_updates) {
    const Node& state = graph_[id];
    const int handle = AddHandle(first_values, state);
    const int first = first_values.Constant(
        ir::Constant(state.type().type, state.type().shape, SharedBytes::Borrow(state.data)));
    first_values.AddKept({ASSIGN_VARIABLE, {handle, first}});
    handles_.push_back(AddHandle(b_, state));
    values_.Set(id, {b_.Add(READ_VARIABLE, {handles_.back()},
                            first_values.Like(first, state.type().shape))});
  }
  document.subgraphs.push_back(std::move(first_values).Finish({}, {}));
  document.subgraphs.back().name = "first_values";
}

void State::Write() {
  for (size_t i = 0; i < handles_.size(); ++i)
    b_.AddKept({ASSIGN_VARIABLE, {handles_[i], values_.Plain(graph_.state_updates[i].value)}});
}

}  // namespace nforge::core::whole
