#include "core/backend/whole_model/cpu_time.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/strings/str_split.h"
#include "core/litert/costs.h"

namespace nforge::core::whole {
namespace {

struct Instructions {
  double for_element;
  // Also for each element of a pool's window.
  double for_mac = 0;
};

struct KernelCost {
  std::string_view operators;
  Instructions in_8_bits;
  Instructions in_float;
};

// Fitted to counts on an emulator. The last row stands for all others.
constexpr KernelCost kKernelCosts[] = {
    {"CONV_2D", {45, 1.8}, {11, 16}},
    {"DEPTHWISE_CONV_2D TRANSPOSE_CONV", {50, 4.5}, {11, 16}},
    {"FULLY_CONNECTED", {65, 1.8}, {11, 5.6}},
    {"BATCH_MATMUL SVDF UNIDIRECTIONAL_SEQUENCE_LSTM", {8, 4.8}, {11, 5.6}},
    {"AVERAGE_POOL_2D MAX_POOL_2D", {15, 7}, {15, 12}},
    {"RESHAPE SQUEEZE EXPAND_DIMS CONCATENATION PAD PADV2 RESIZE_NEAREST_NEIGHBOR", {0.7}, {2.5}},
    {"TRANSPOSE SLICE STRIDED_SLICE SPLIT GATHER CAST", {6}, {7}},
    {"MAXIMUM MINIMUM", {8}, {25}},
    {"QUANTIZE", {17}, {17}},
    {"DEQUANTIZE", {93}, {93}},
    {"MUL", {43}, {36}},
    {"ADD SUB", {90}, {18}},
    {"HARD_SWISH RESIZE_BILINEAR", {86}, {24}},
    {"MEAN SUM REDUCE_MAX MIRROR_PAD RSQRT", {122}, {100}},
    {"LOGISTIC TANH SOFTMAX EXP LOG", {375}, {80}},
    {"TFLite_Detection_PostProcess", {1900}, {1900}},
    {"", {50}, {20}},
};

double InstructionsOf(const litert::Document::Subgraph& graph,
                      const litert::Document::Operator& op) {
  constexpr double kToStart = 500;
  const std::string name = op.name();
  if (name == "NeutronGraph" || op.outputs.empty()) return 0;
  const KernelCost& cost =
      *std::find_if(std::begin(kKernelCosts), std::end(kKernelCosts) - 1, [&](const auto& row) {
        return absl::c_linear_search(absl::StrSplit(row.operators, ' '), name);
      });
  const auto elements_of = [&graph](int id) {
    double count = 1;
    for (const int64_t size : graph.tensors[id].shape)
      count *= static_cast<double>(std::max<int64_t>(size, 0));
    return count;
  };
  double elements = elements_of(op.outputs[0]), macs = static_cast<double>(MacsOf(graph, op));
  if (name.ends_with("POOL_2D")) {
    const auto& window = op.options.As<litert::PoolOptions>(litert::Options::Pool);
    macs = elements * std::max(window.filter_h(), 0) * std::max(window.filter_w(), 0);
  }
  // What picks a part does not read the rest.
  if (macs == 0 && !name.ends_with("SLICE") && name != "GATHER" && !op.inputs.empty() &&
      op.inputs[0] >= 0)
    elements = std::max(elements, elements_of(op.inputs[0]));
  const Instructions& each = graph.tensors[op.outputs[0]].type == litert::TensorType::INT8
                                 ? cost.in_8_bits
                                 : cost.in_float;
  return kToStart + each.for_element * elements + each.for_mac * macs;
}

}  // namespace

std::vector<CpuWork> CountInstructions(const litert::Document& document) {
  std::vector<CpuWork> work;
  for (const litert::Document::Subgraph& graph : document.subgraphs) {
    for (const litert::Document::Operator& op : graph.operators) {
      if (const double count = InstructionsOf(graph, op); count > 0)
        work.push_back({op, graph.tensors[op.outputs[0]].name, count});
    }
  }
  return work;
}

}  // namespace nforge::core::whole
