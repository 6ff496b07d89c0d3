#ifndef TESTS_SUPPORT_GRAPH_MAKER_H_
#define TESTS_SUPPORT_GRAPH_MAKER_H_

#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "neutron/v1/graph.pb.h"

namespace nforge {

// Builds graphs of images of one shape. Methods take and return the names of float tensors.
class GraphMaker {
 public:
  static constexpr int kChannels = 8;

  int size() const { return graph_.nodes_size(); }

  std::string Input() {
    AddNode(neutron::v1::DATA_TYPE_FLOAT32).mutable_input();
    return Quantized(last_->name());
  }

  std::string Unary(std::string_view op, const std::string& x) {
    AddCall(op);
    Argument("self").set_node(x);
    return last_->name();
  }

  // The NPU has no operator for it.
  std::string RunningSum(const std::string& x) {
    Unary("aten.cumsum.default", x);
    Argument("dim").set_integer(-1);
    return last_->name();
  }

  std::string Add(const std::string& x, const std::string& y) {
    Unary("aten.add.Tensor", x);
    Argument("other").set_node(y);
    return Quantized(last_->name());
  }

  std::string Convolution(const std::string& x) {
    const std::vector<int64_t> shape = {kChannels, kChannels, 1, 1};
    std::string weights(size_t{kChannels} * kChannels, '\1');
    weights.replace(0, std::to_string(size()).size(),
                    std::to_string(size()));  // So that none is shared.
    AddNode(neutron::v1::DATA_TYPE_INT8, shape).mutable_constant()->set_data(weights);
    const std::string dequantized =
        Convert("dequantize", last_->name(), neutron::v1::DATA_TYPE_FLOAT32, shape);
    AddCall("aten.conv2d.default");
    Argument("input").set_node(x);
    Argument("weight").set_node(dequantized);
    return Quantized(last_->name());
  }

  std::string Concatenate(const std::vector<std::string>& parts) {
    const std::vector<int64_t> shape = {1, kChannels * std::ssize(parts), 8, 8};
    AddCall("aten.cat.default", neutron::v1::DATA_TYPE_FLOAT32, shape);
    neutron::v1::ValueList& tensors = *Argument("tensors").mutable_list();
    for (const std::string& part : parts) tensors.add_items()->set_node(part);
    Argument("dim").set_integer(1);
    return Quantized(last_->name(), shape);
  }

  std::string Quantized(const std::string& x, const std::vector<int64_t>& shape = Image()) {
    return Convert("dequantize", Convert("quantize", x, neutron::v1::DATA_TYPE_INT8, shape),
                   neutron::v1::DATA_TYPE_FLOAT32, shape);
  }

  std::string Finish(const std::string& output) {
    graph_.add_outputs(output);
    return graph_.SerializeAsString();
  }

 private:
  static std::vector<int64_t> Image() { return {1, kChannels, 8, 8}; }

  neutron::v1::Node& AddNode(neutron::v1::DataType type,
                             const std::vector<int64_t>& shape = Image()) {
    last_ = graph_.add_nodes();
    last_->set_name(absl::StrCat("node_", size()));
    neutron::v1::TensorType& result = *last_->add_results();
    result.set_data_type(type);
    result.mutable_shape()->Add(shape.begin(), shape.end());
    return *last_;
  }

  void AddCall(std::string_view op, neutron::v1::DataType type = neutron::v1::DATA_TYPE_FLOAT32,
               const std::vector<int64_t>& shape = Image()) {
    AddNode(type, shape).mutable_call()->set_op(op);
  }

  neutron::v1::Value& Argument(std::string_view name) {
    neutron::v1::Argument& argument = *last_->mutable_call()->add_arguments();
    argument.set_name(name);
    return *argument.mutable_value();
  }

  std::string Convert(std::string_view direction, const std::string& x, neutron::v1::DataType type,
                      const std::vector<int64_t>& shape) {
    AddCall(absl::StrCat("quantized_decomposed.", direction, "_per_tensor.default"), type, shape);
    Argument("input").set_node(x);
    Argument("scale").set_real(0.02);
    Argument("zero_point").set_integer(0);
    Argument("quant_min").set_integer(-128);
    Argument("quant_max").set_integer(127);
    Argument("dtype").set_data_type(neutron::v1::DATA_TYPE_INT8);
    return last_->name();
  }

  neutron::v1::Graph graph_;
  neutron::v1::Node* last_ = nullptr;
};

}  // namespace nforge

#endif  // TESTS_SUPPORT_GRAPH_MAKER_H_
