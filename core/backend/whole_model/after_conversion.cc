#include "core/backend/whole_model/after_conversion.h"

#include <algorithm>
#include <ranges>
#include <utility>
#include <vector>

#include "core/builtins/tidy_subgraph.h"
#include "core/litert/in_float.h"

namespace nforge::core::whole {

litert::Document AfterConversion(const AssembledModel& model,
                                 std::span<const int64_t> scratch_of_partitions) {
  litert::Document outline = model.document;
  litert::Document::Subgraph& graph = outline.subgraphs[0];
  std::vector<litert::Document::Operator> operators = std::exchange(graph.operators, {});
  std::vector<int> owner(graph.tensors.size(), -1), last_reader(owner.size());
  for (int index = 0; index < std::ssize(scratch_of_partitions); ++index) {
    for (const int id : model.piece_tensors[index] | std::views::drop(model.piece_inputs[index])) {
      if (id >= 0) owner[id] = index;
    }
  }
  const auto partition_of = [&](size_t step) {
    return operators[step].outputs.empty() ? -1 : owner[operators[step].outputs[0]];
  };
  for (int step = 0; step < std::ssize(operators); ++step) {
    for (const int id : operators[step].inputs) {
      if (id >= 0) last_reader[id] = step;
    }
  }
  for (const int id : graph.outputs) last_reader[id] = static_cast<int>(operators.size());
  for (size_t first = 0, end = 1; first < operators.size(); first = end++) {
    const int partition = partition_of(first);
    const bool is_whole_layer =
        operators[first].code == litert::Builtin::UNIDIRECTIONAL_SEQUENCE_LSTM &&
        std::ranges::any_of(operators[first].outputs, [&](int id) {
          return graph.tensors[id].type == litert::TensorType::INT8;
        });
    if (partition < 0 && !is_whole_layer) {
      graph.operators.push_back(operators[first]);
      continue;
    }
    while (partition >= 0 && end < operators.size() && partition_of(end) == partition) ++end;
    litert::Document::Operator merged = {.custom_code = "NeutronGraph"};
    for (const litert::Document::Operator& op : std::span(operators).subspan(first, end - first)) {
      std::ranges::copy_if(op.inputs, std::back_inserter(merged.inputs), [&](int id) {
        return id >= 0 && graph.tensors[id].data.size() == 0 &&
               (is_whole_layer || owner[id] != partition);
      });
      std::ranges::copy_if(op.outputs, std::back_inserter(merged.outputs),
                           [&](int id) { return std::cmp_greater_equal(last_reader[id], end); });
    }
    if (partition >= 0)
      merged.outputs.push_back(AddTensor(
          graph, {.type = litert::TensorType::INT8, .shape = {scratch_of_partitions[partition]}}));
    graph.operators.push_back(std::move(merged));
  }
  builtins::RemoveUnusedTensors(graph);
  return outline;
}

}  // namespace nforge::core::whole
