#include "core/graph/print_graph.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/base/text.h"

namespace nforge::core {
namespace {

void AppendValue(std::string* text, const Value& value) {
  switch (value.kind) {
    case Value::kNone:
      return absl::StrAppend(text, "None");
    case Value::kNode:
      return absl::StrAppend(text, "%", value.node());
    case Value::kInteger:
      return absl::StrAppend(text, value.integer);
    case Value::kReal:
      return absl::StrAppend(text, value.real);
    case Value::kBoolean:
      return absl::StrAppend(text, value.integer != 0 ? "True" : "False");
    case Value::kText:
      return absl::StrAppend(text, Quoted(value.text));
    case Value::kDataType:
      return absl::StrAppend(text, Name(static_cast<DataType>(value.integer)));
    case Value::kList:
      return absl::StrAppend(text, "[", absl::StrJoin(value.items, ", ", AppendValue), "]");
  }
}

void AppendArgument(std::string* text, const Argument& argument) {
  absl::StrAppend(text, Printable(argument.name), "=");
  AppendValue(text, argument.value);
}

std::string Definition(const Node& node) {
  switch (node.kind) {
    case Node::kInput:
      return "input";
    case Node::kConstant:
      return "constant";
    case Node::kState:
      return "state";
    case Node::kCall:
      break;
  }
  return absl::StrCat(Printable(node.op), "(", absl::StrJoin(node.arguments, ", ", AppendArgument),
                      ")");
}

}  // namespace

std::string ToText(const Graph& graph) {
  std::string text;
  for (NodeId id = 0; id < graph.size(); ++id) {
    absl::StrAppend(&text, "%", id, " ", Printable(graph[id].name), " = ", Definition(graph[id]));
    for (const TensorType& type : graph[id].results) {
      absl::StrAppend(&text, " ", Name(type.type), ToString(type.shape));
      if (!type.dim_order.empty())
        absl::StrAppend(&text, " in the order ", ToString(type.dim_order));
    }
    text += graph[id].keep_float ? " keep_float\n" : "\n";
  }
  for (const NodeId id : graph.outputs) absl::StrAppend(&text, "output %", id, "\n");
  for (const auto& [state, value] : graph.state_updates)
    absl::StrAppend(&text, "update %", state, " = %", value, "\n");
  return text;
}

}  // namespace nforge::core
