#include "core/frontend/spelling/splice.h"

#include <utility>

#include "absl/strings/str_cat.h"

namespace nforge::core::spelling {
namespace v1 = neutron::v1;

namespace {

void Rename(v1::Value& value, const NewNames& names) {
  if (const auto found = value.has_node() ? names.find(value.node()) : names.end();
      found != names.end())
    value.set_node(found->second);
  for (int i = 0; i < value.list().items_size(); ++i)
    Rename(*value.mutable_list()->mutable_items(i), names);
}

}  // namespace

void RenameOperands(v1::Node& node, const NewNames& names) {
  for (int i = 0; i < node.call().arguments_size(); ++i)
    Rename(*node.mutable_call()->mutable_arguments(i)->mutable_value(), names);
}

std::vector<std::string> Splice(v1::Graph part, std::span<const std::string> operands,
                                std::string_view stem, v1::Graph& into) {
  NewNames names;
  for (v1::Node& node : *part.mutable_nodes()) {
    std::string& name = names[node.name()];
    if (node.has_input()) {
      name = operands.front();
      operands = operands.subspan(1);
      continue;
    }
    node.set_name(name = absl::StrCat(stem, "@", into.nodes_size(), "@"));
    RenameOperands(node, names);
    *into.add_nodes() = std::move(node);
  }
  std::vector<std::string> outputs;
  for (const std::string& output : part.outputs()) outputs.push_back(names.at(output));
  return outputs;
}

void MakeAlias(v1::Node& node, const std::string& of) {
  v1::Call& call = *node.mutable_call() = {};
  call.set_op("aten.alias.default");
  v1::Argument& argument = *call.add_arguments();
  argument.set_name("self");
  argument.mutable_value()->set_node(of);
}

}  // namespace nforge::core::spelling
