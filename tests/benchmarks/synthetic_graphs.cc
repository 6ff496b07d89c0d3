#include "tests/benchmarks/synthetic_graphs.h"

#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "neutron/v1/graph.pb.h"

namespace nforge {
namespace {

namespace v1 = neutron::v1;

constexpr int kChannels = 8;

// Methods take and return the names of float tensors.
class GraphMaker {
 public:
  int size() const { return graph_.nodes_size(); }

  std::string Input() {
    AddNode(v1::DATA_TYPE_FLOAT32).mutable_input();
    return Quantized(last_->name());
  }

  std::string Unary(std::string_view op, const std::string& x) {
    AddCall(op);
    Argument("self").set_node(x);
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
    AddNode(v1::DATA_TYPE_INT8, shape).mutable_constant()->set_data(weights);
    const std::string dequantized =
        Convert("dequantize", last_->name(), v1::DATA_TYPE_FLOAT32, shape);
    AddCall("aten.conv2d.default");
    Argument("input").set_node(x);
    Argument("weight").set_node(dequantized);
    return Quantized(last_->name());
  }

  std::string Concatenate(const std::vector<std::string>& parts) {
    const std::vector<int64_t> shape = {1, kChannels * std::ssize(parts), 8, 8};
    AddCall("aten.cat.default", v1::DATA_TYPE_FLOAT32, shape);
    v1::ValueList& tensors = *Argument("tensors").mutable_list();
    for (const std::string& part : parts) tensors.add_items()->set_node(part);
    Argument("dim").set_integer(1);
    return Quantized(last_->name(), shape);
  }

  std::string Quantized(const std::string& x, const std::vector<int64_t>& shape = Image()) {
    return Convert("dequantize", Convert("quantize", x, v1::DATA_TYPE_INT8, shape),
                   v1::DATA_TYPE_FLOAT32, shape);
  }

  std::string Finish(const std::string& output) {
    graph_.add_outputs(output);
    return graph_.SerializeAsString();
  }

 private:
  static std::vector<int64_t> Image() { return {1, kChannels, 8, 8}; }

  v1::Node& AddNode(v1::DataType type, const std::vector<int64_t>& shape = Image()) {
    last_ = graph_.add_nodes();
    last_->set_name(absl::StrCat("node_", size()));
    v1::TensorType& result = *last_->add_results();
    result.set_data_type(type);
    result.mutable_shape()->Add(shape.begin(), shape.end());
    return *last_;
  }

  void AddCall(std::string_view op, v1::DataType type = v1::DATA_TYPE_FLOAT32,
               const std::vector<int64_t>& shape = Image()) {
    AddNode(type, shape).mutable_call()->set_op(op);
  }

  v1::Value& Argument(std::string_view name) {
    v1::Argument& argument = *last_->mutable_call()->add_arguments();
    argument.set_name(name);
    return *argument.mutable_value();
  }

  std::string Convert(std::string_view direction, const std::string& x, v1::DataType type,
                      const std::vector<int64_t>& shape) {
    AddCall(absl::StrCat("quantized_decomposed.", direction, "_per_tensor.default"), type, shape);
    Argument("input").set_node(x);
    Argument("scale").set_real(0.02);
    Argument("zero_point").set_integer(0);
    Argument("quant_min").set_integer(-128);
    Argument("quant_max").set_integer(127);
    Argument("dtype").set_data_type(v1::DATA_TYPE_INT8);
    return last_->name();
  }

  v1::Graph graph_;
  v1::Node* last_ = nullptr;
};

}  // namespace

std::string SyntheticGraph(Topology topology, int nodes) {
  GraphMaker g;
  std::string x = g.Input(), y = x;
  const auto on_cpu = [&g](const std::string& input) {
    return g.Quantized(g.Unary("aten.sin.default", input));
  };
  std::vector<std::string> branches;
  while (g.size() < nodes) {
    switch (topology) {
      case Topology::kChain:
        x = g.Add(x, g.Quantized(g.Unary("aten.relu.default", g.Convolution(x))));
        break;
      case Topology::kWide:
        branches.push_back(g.Add(x, g.Convolution(x)));
        break;
      case Topology::kInterleaved: {
        const std::string next = g.Add(g.Convolution(x), on_cpu(y));
        y = g.Add(on_cpu(x), y);
        x = next;
        break;
      }
      case Topology::kStretch:
        x = g.Unary("aten.clone.default", g.Unary("aten.relu.default", x));
        break;
      case Topology::kNoOps:
        x = on_cpu(g.Quantized(g.Unary("aten.clone.default", x)));
        break;
    }
  }
  return g.Finish(branches.empty() ? g.Add(g.Quantized(x), y) : g.Concatenate(branches));
}

}  // namespace nforge
