#include "core/litert/in_float.h"

#include "core/litert/operator_view.h"

namespace nforge::core::litert {
namespace {

bool IsQuantized(const Document::Tensor& tensor) {
  return !tensor.scales.empty() && tensor.scales[0] != 0 && IsInteger(DataTypeOf(tensor.type));
}

SharedBytes RealValuesOf(const Document::Tensor& tensor) {
  ir::Constant stored = ConstantOf(tensor);
  if (!Is8Bit(stored.type())) {
    Require(tensor.scales.size() == 1 ||
                (Rank(tensor.shape) == 1 && tensor.scales.size() == tensor.shape[0]),
            "a bias's scales do not fit its shape");
    stored = stored.WithQuantization(
        {tensor.scales, {tensor.zero_points.begin(), tensor.zero_points.end()}}, 0);
  }
  return ir::Constant::FromReals(tensor.shape, stored.Reals()).RowMajor();
}

}  // namespace

int AddTensor(Document::Subgraph& graph, Document::Tensor tensor) {
  const int index = static_cast<int>(graph.tensors.size());
  absl::StrAppend(&tensor.name, "#", index);
  graph.tensors.push_back(std::move(tensor));
  return index;
}

int AddIntegers(Document::Subgraph& graph, const Dims& values, const Shape& shape) {
  const std::vector<int32_t> narrow(values.begin(), values.end());
  return AddTensor(
      graph,
      {.type = TensorType::INT32,
       .shape = shape,
       .data = ir::Constant::FromValues<int32_t>(DataType::kInt32, shape, narrow).RowMajor()});
}

void AddInFloat(Document::Subgraph& graph, Document::Operator op) {
  const auto real_twin = [&graph](int id) {
    return AddTensor(graph, {.name = graph.tensors[id].name, .shape = graph.tensors[id].shape});
  };
  for (int& id : op.inputs) {
    if (id < 0 || !IsQuantized(graph.tensors[id])) continue;
    const int stored = std::exchange(id, real_twin(id));
    if (graph.tensors[stored].data.size() > 0) {
      graph.tensors[id].data = RealValuesOf(graph.tensors[stored]);
    } else {
      graph.operators.push_back({Builtin::DEQUANTIZE, {stored}, {id}});
    }
  }
  std::vector<Document::Operator> quantizes;
  for (int& id : op.outputs) {
    if (!IsQuantized(graph.tensors[id])) continue;
    const int stored = std::exchange(id, real_twin(id));
    quantizes.push_back({Builtin::QUANTIZE, {id}, {stored}});
  }
  graph.operators.push_back(std::move(op));
  graph.operators.insert(graph.operators.end(), quantizes.begin(), quantizes.end());
}

}  // namespace nforge::core::litert
