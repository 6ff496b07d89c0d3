#include "core/frontend/onnx/norm_pieces.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_map.h"

namespace nforge::core::onnx {
namespace {

class Pieces {
 public:
  explicit Pieces(const GraphProto& graph) {
    for (const TensorProto& tensor : graph.initializer()) constants_[tensor.name()] = &tensor;
    for (const NodeProto& node : graph.node()) {
      if (node.output_size() != 1) continue;
      producers_[node.output(0)] = &node;
      if (node.op_type() == "Constant" && node.attribute_size() == 1 && node.attribute(0).has_t())
        constants_[node.output(0)] = &node.attribute(0).t();
    }
  }

  // The norm's input and its epsilon.
  std::optional<std::pair<std::string, double>> NormAt(const NodeProto& division) {
    const NodeProto *centred = Before(&division, 0, "Sub"),
                    *sum = Before(Before(&division, 1, "Sqrt"), 0, "Add"),
                    *variance = Before(sum, 0, "ReduceMean"), *power = Before(variance, 0, "Pow"),
                    *mean = Before(centred, 1, "ReduceMean");
    if (mean == nullptr || power == nullptr || Before(power, 0, "Sub") != centred ||
        !IsOverLastAxis(*mean) || !IsOverLastAxis(*variance) ||
        Unrounded(mean->input(0)) != Unrounded(centred->input(0)) || power->input_size() != 2 ||
        sum->input_size() != 2)
      return std::nullopt;
    const std::optional<double> epsilon = Number(sum->input(1));
    if (!epsilon || std::abs(Number(power->input(1)).value_or(0) - 2) > 1e-3) return std::nullopt;
    return std::pair(centred->input(0), *epsilon);
  }

 private:
  const NodeProto* Producer(std::string_view tensor, std::string_view op_type) {
    const NodeProto* node = producers_[tensor];
    return node != nullptr && node->op_type() == op_type && node->input_size() > 0 ? node : nullptr;
  }

  std::string_view Unrounded(std::string_view tensor) {
    const NodeProto* real = Producer(tensor, "DequantizeLinear");
    const NodeProto* stored =
        real != nullptr ? Producer(real->input(0), "QuantizeLinear") : nullptr;
    return stored != nullptr ? stored->input(0) : tensor;
  }

  const NodeProto* Before(const NodeProto* node, int input, std::string_view op_type) {
    return node != nullptr && input < node->input_size()
               ? Producer(Unrounded(node->input(input)), op_type)
               : nullptr;
  }

  std::optional<double> Plain(std::string_view tensor) {
    if (constants_[tensor] == nullptr) return std::nullopt;
    const ir::Constant value = ConstantOf(*constants_[tensor]);
    return NumElements(value.shape()) == 1 ? std::optional(value.Reals()[0]) : std::nullopt;
  }

  std::optional<double> Number(std::string_view tensor) {
    const NodeProto* real = Producer(Unrounded(tensor), "DequantizeLinear");
    if (real == nullptr || real->input_size() < 2) return Plain(Unrounded(tensor));
    const std::optional<double> stored = Plain(real->input(0)), scale = Plain(real->input(1));
    if (!stored || !scale) return std::nullopt;
    return (*stored - (real->input_size() > 2 ? Plain(real->input(2)).value_or(0) : 0)) * *scale;
  }

  bool IsOverLastAxis(const NodeProto& mean) {
    bool is_last = mean.input_size() == 2 && Plain(mean.input(1)) == -1;
    for (const AttributeProto& attribute : mean.attribute()) {
      if (attribute.name() == "keepdims" && attribute.i() == 0) return false;
      is_last |=
          attribute.name() == "axes" && attribute.ints_size() == 1 && attribute.ints(0) == -1;
    }
    return is_last;
  }

  absl::flat_hash_map<std::string, const NodeProto*> producers_;
  absl::flat_hash_map<std::string, const TensorProto*> constants_;
};

}  // namespace

void JoinNormPieces(GraphProto& graph) {
  if (std::ranges::count(graph.node(), "Sqrt", &NodeProto::op_type) == 0) return;
  Pieces pieces(graph);
  for (NodeProto& node : *graph.mutable_node()) {
    const auto norm = node.op_type() == "Div" ? pieces.NormAt(node) : std::nullopt;
    if (!norm) continue;
    node.set_op_type("LayerNormalization");
    node.clear_input();
    node.add_input(norm->first);
    AttributeProto& epsilon = *node.add_attribute();
    epsilon.set_name("epsilon");
    epsilon.set_type(AttributeProto::FLOAT);
    epsilon.set_f(static_cast<float>(norm->second));
  }
}

}  // namespace nforge::core::onnx
