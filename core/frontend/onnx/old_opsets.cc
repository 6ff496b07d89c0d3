#include "core/frontend/onnx/old_opsets.h"

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/base/cost_limit.h"
#include "core/base/refusal.h"

namespace nforge::core::onnx {
namespace {

struct MovedAttribute {
  std::string_view op_type, name;
  int input;
  // The first opset that has the input.
  int opset;
};

constexpr MovedAttribute kMovedAttributes[] = {
    {"Squeeze", "axes", 1, 13},  {"Unsqueeze", "axes", 1, 13}, {"Split", "split", 1, 13},
    {"Dropout", "ratio", 1, 12}, {"Clip", "min", 1, 11},       {"Clip", "max", 2, 11},
    {"Pad", "pads", 1, 11},      {"Pad", "value", 2, 11},      {"Slice", "starts", 1, 10},
    {"Slice", "ends", 2, 10},    {"Slice", "axes", 3, 10},     {"Upsample", "scales", 1, 9},
};

class Upgrader {
 public:
  explicit Upgrader(int64_t opset) : opset_(opset) {}

  // The parser has limited the depth of branches.
  void Upgrade(GraphProto& graph) {
    google::protobuf::RepeatedPtrField<NodeProto> nodes;
    nodes.Swap(graph.mutable_node());
    for (NodeProto& node : nodes) {
      CostLimit::Keep(1024);
      for (AttributeProto& attribute : *node.mutable_attribute()) {
        if (attribute.has_g()) Upgrade(*attribute.mutable_g());
      }
      if (node.domain().empty() || node.domain() == "ai.onnx") Upgrade(graph, node);
      *graph.add_node() = std::move(node);
    }
  }

 private:
  static std::optional<AttributeProto> Take(NodeProto& node, std::string_view name) {
    const auto found = std::ranges::find(*node.mutable_attribute(), name, &AttributeProto::name);
    if (found == node.mutable_attribute()->end()) return std::nullopt;
    AttributeProto taken = *found;
    node.mutable_attribute()->erase(found);
    return taken;
  }

  static AttributeProto& Add(NodeProto& node, std::string_view name,
                             AttributeProto::AttributeType type) {
    AttributeProto& attribute = *node.add_attribute();
    attribute.set_name(name);
    attribute.set_type(type);
    return attribute;
  }

  // No exporter writes a name with a null character.
  std::string NewName() { return absl::StrCat(std::string_view("\0upgraded", 9), ++names_); }

  void MoveToInput(GraphProto& graph, NodeProto& node, const AttributeProto& attribute, int input) {
    TensorProto& tensor = *graph.add_initializer();
    tensor.set_name(NewName());
    const bool is_integers = attribute.type() == AttributeProto::INTS;
    tensor.set_data_type(is_integers ? TensorProto::INT64 : TensorProto::FLOAT);
    if (attribute.type() == AttributeProto::FLOAT) {
      tensor.add_float_data(attribute.f());
    } else {
      Require(is_integers || attribute.type() == AttributeProto::FLOATS, "an attribute of ",
              node.op_type(), " has another type than ONNX gives it");
      tensor.add_dims(is_integers ? attribute.ints_size() : attribute.floats_size());
      *tensor.mutable_int64_data() = attribute.ints();
      *tensor.mutable_float_data() = attribute.floats();
    }
    while (node.input_size() <= input) node.add_input();
    node.set_input(input, tensor.name());
  }

  void Upgrade(GraphProto& graph, NodeProto& node) {
    const std::string op = node.op_type();
    for (const MovedAttribute& moved : kMovedAttributes) {
      if (moved.op_type != op || opset_ >= moved.opset) continue;
      if (const std::optional<AttributeProto> attribute = Take(node, moved.name))
        MoveToInput(graph, node, *attribute, moved.input);
    }
    if (op == "Upsample" &&
        std::ranges::count(node.attribute(), "bilinear", &AttributeProto::s) > 0 &&
        Take(node, "mode"))
      Add(node, "mode", AttributeProto::STRING).set_s("linear");
    if (op == "BatchNormalization" && opset_ < 9) {
      const std::optional<AttributeProto> spatial = Take(node, "spatial");
      Require(!spatial || spatial->i() == 1, "a batch norm has statistics for each position");
    }
    if ((op == "Upsample" || (op == "Resize" && opset_ < 11)) && node.input_size() == 2) {
      node.set_op_type("Resize");
      node.add_input(node.input(1));
      node.set_input(1, "");
      Add(node, "coordinate_transformation_mode", AttributeProto::STRING).set_s("asymmetric");
      Add(node, "nearest_mode", AttributeProto::STRING).set_s(kAsUpsample);
    }
    if (op == "Softmax" || op == "LogSoftmax") {
      // It then covered all axes from this one on.
      const std::optional<AttributeProto> axis = Take(node, "axis");
      Add(node, kFirstAxis, AttributeProto::INT).set_i(axis ? axis->i() : 1);
    }
  }

  const int64_t opset_;
  int names_ = 0;
};

}  // namespace

void UpgradeOpset(ModelProto& model) {
  for (const OperatorSetIdProto& set : model.opset_import()) {
    if ((set.domain().empty() || set.domain() == "ai.onnx") && set.version() < 13)
      return Upgrader(set.version()).Upgrade(*model.mutable_graph());
  }
}

}  // namespace nforge::core::onnx
