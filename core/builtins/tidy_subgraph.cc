#include "core/builtins/tidy_subgraph.h"

#include <algorithm>
#include <utility>

namespace nforge::core::builtins {

using litert::Document;

void RemoveUnusedOperators(Document::Subgraph& graph, const std::vector<bool>& is_kept) {
  std::vector<bool> is_needed(graph.tensors.size());
  for (const int id : graph.outputs) is_needed[id] = true;
  std::vector<Document::Operator> used;
  for (size_t i = graph.operators.size(); i-- > 0;) {
    Document::Operator& op = graph.operators[i];
    if (!is_kept[i] && std::ranges::none_of(op.outputs, [&](int id) { return is_needed[id]; }))
      continue;
    for (const int id : op.inputs) {
      if (id >= 0) is_needed[id] = true;
    }
    used.push_back(std::move(op));
  }
  std::ranges::reverse(used);
  graph.operators = std::move(used);
}

std::vector<int> RemoveUnusedTensors(Document::Subgraph& graph) {
  std::vector<Document::Tensor> all = std::exchange(graph.tensors, {});
  std::vector<int> number(all.size(), -1);
  const auto renumber = [&](std::vector<int>& ids) {
    for (int& id : ids) {
      if (id < 0) continue;
      if (number[id] < 0) {
        number[id] = static_cast<int>(graph.tensors.size());
        graph.tensors.push_back(std::move(all[id]));
      }
      id = number[id];
    }
  };
  renumber(graph.inputs);
  for (Document::Operator& op : graph.operators) {
    for (std::vector<int>* ids : {&op.inputs, &op.intermediates, &op.outputs}) renumber(*ids);
  }
  renumber(graph.outputs);
  return number;
}

std::vector<std::vector<int>> FindEndangeredInputs(const Document::Subgraph& graph) {
  using enum litert::Builtin;
  constexpr litert::Builtin kInPlace[] = {ADD, SUB, MUL, DIV, SOFTMAX},
                            kViews[] = {RESHAPE, SQUEEZE, EXPAND_DIMS};
  std::vector<int> uses(graph.tensors.size());
  for (const int id : graph.outputs) ++uses[id];
  for (const Document::Operator& op : graph.operators) {
    for (const int id : op.inputs) {
      if (id >= 0) ++uses[id];
    }
  }
  std::vector<bool> borrows(uses.size()), is_endangered(uses.size());
  std::vector<std::vector<int>> found(graph.operators.size());
  for (size_t i = 0; i < found.size(); ++i) {
    const Document::Operator& op = graph.operators[i];
    const bool in_place = std::ranges::count(kInPlace, op.code) > 0,
               is_view = std::ranges::count(kViews, op.code) > 0;
    if ((!in_place && !is_view) || op.inputs.empty() || op.outputs.empty() ||
        std::ranges::min(op.inputs) < 0)
      continue;
    borrows[op.outputs[0]] = true;
    if (const int x = op.inputs[0]; is_view)
      is_endangered[op.outputs[0]] = is_endangered[x] || (borrows[x] && uses[x] > 1);
    for (int input = 0; in_place && input < std::ssize(op.inputs); ++input) {
      const int x = op.inputs[input];
      if (is_endangered[x] && uses[x] == 1 && !graph.tensors[x].shape.empty())
        found[i].push_back(input);
    }
  }
  return found;
}

}  // namespace nforge::core::builtins
