#include "core/backend/whole_model/micro.h"

#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/substitute.h"
#include "core/backend/executorch/pte/firmware.h"
#include "core/base/text.h"
#include "core/builtins/micro_kernels.h"
#include "core/ir/placement.h"

namespace nforge::core::whole {
namespace {

using litert::Builtin;
using litert::Document;
using litert::TensorType;

constexpr int64_t kAlignment = 16;

// Of the first `axes` of its axes, with `width` bytes for each element.
int64_t BytesOf(const Document::Tensor& tensor, int64_t width, size_t axes = SIZE_MAX) {
  for (size_t i = 0; i < std::min(axes, tensor.shape.size()); ++i)
    width = std::min(width * std::max<int64_t>(tensor.shape[i], 0), int64_t{INT32_MAX});
  return width;
}

int64_t BytesOf(const Document::Tensor& tensor) {
  const DataType type = litert::DataTypeOf(tensor.type);
  return BytesOf(tensor, type == DataType::kUnspecified ? 4 : ByteSize(type));
}

// The buffers that the operator's reference kernel asks the planner for.
std::vector<int64_t> KernelScratch(const Document::Subgraph& graph, const Document::Operator& op) {
  constexpr size_t kCellState = 19, kGates = 4;
  const auto has_input = [&op](size_t i) { return i < op.inputs.size() && op.inputs[i] >= 0; };
  if (op.code == Builtin::UNIDIRECTIONAL_SEQUENCE_LSTM && has_input(kCellState)) {
    std::vector<int64_t> gates(kGates, BytesOf(graph.tensors[op.inputs[kCellState]]));
    return gates;
  }
  if (op.outputs.empty() || graph.tensors[op.outputs[0]].type != TensorType::INT8) return {};
  const Document::Tensor& result = graph.tensors[op.outputs[0]];
  const int64_t sums = BytesOf(result, sizeof(int32_t));
  if (op.code == Builtin::SVDF && has_input(1)) {
    const int64_t of_filters = BytesOf(graph.tensors[op.inputs[1]], sizeof(int32_t), 1);
    return {sums, BytesOf(result, of_filters, 1)};
  }
  if (op.code == Builtin::TRANSPOSE_CONV || op.code == Builtin::MEAN || op.code == Builtin::SUM)
    return {sums};
  return {};
}

int64_t ArenaBytes(const Document::Subgraph& graph) {
  const int steps = static_cast<int>(graph.operators.size());
  ir::Liveness liveness(graph.tensors.size(), steps);
  for (const int id : graph.inputs) liveness.Read(id, -1);
  for (int step = 0; step < steps; ++step) {
    for (const int id : graph.operators[step].outputs) {
      liveness.Write(id, step);
      liveness.Read(id, step);
    }
    for (const int id : graph.operators[step].inputs) {
      if (id >= 0) liveness.Read(id, step);
    }
  }
  for (const int id : graph.outputs) liveness.Read(id, steps);
  // Of two as large, the planner places the later first.
  std::vector<ir::Lifetime> blocks;
  for (int step = steps - 1; step >= 0; --step) {
    for (const int64_t bytes : KernelScratch(graph, graph.operators[step]))
      blocks.push_back({step, step, CeilDiv(bytes, kAlignment) * kAlignment});
  }
  for (int id = static_cast<int>(graph.tensors.size()) - 1; id >= 0; --id) {
    const Document::Tensor& tensor = graph.tensors[id];
    if (tensor.data.size() > 0 || tensor.is_variable || liveness[id].last < liveness[id].first)
      continue;
    const int64_t bytes = BytesOf(tensor);
    blocks.push_back(
        {liveness[id].first, liveness[id].last, CeilDiv(bytes, kAlignment) * kAlignment});
  }
  return ir::ExtentOfLargestFirst(blocks);
}

}  // namespace

MicroNeeds FindMicroNeeds(const Document& document) {
  std::set<std::string> operators, missing, variables;
  for (const Document::Subgraph& graph : document.subgraphs) {
    for (const Document::Operator& op : graph.operators) {
      operators.insert(op.name());
      if (std::string kernel = builtins::MissingKernel(graph, op); !kernel.empty())
        missing.insert(std::move(kernel));
      if (op.code == Builtin::VAR_HANDLE)
        variables.emplace(flatbuffers::GetStringView(
            op.options.As<litert::VariableOptions>(litert::Options::Variable).name()));
    }
  }
  return {{operators.begin(), operators.end()},
          {missing.begin(), missing.end()},
          ArenaBytes(document.subgraphs[0]),
          static_cast<int>(variables.size())};
}

std::string WriteOpResolver(const MicroNeeds& needs) {
  std::string calls;
  for (const std::string& op : needs.operators) {
    if (const std::string call = builtins::Registration(op); !call.empty()) {
      absl::StrAppend(&calls, "  TF_LITE_ENSURE_STATUS(resolver.", call, ");\n");
    } else {
      // In quotes, no name can end the comment or continue it.
      absl::StrAppend(&calls, "  // There is room for ", JsonString(op),
                      ", which has no kernel in TFLite Micro.\n");
    }
  }
  const bool has_microcode = std::ranges::count(needs.operators, "NeutronGraph") > 0;
  return absl::Substitute(
      R"(// The operators of a model, written by Neutron Forge.
#ifndef MODEL_OP_RESOLVER_H_
#define MODEL_OP_RESOLVER_H_

$0#include "tensorflow/lite/micro/micro_mutable_op_resolver.h"

using ModelOpResolver = tflite::MicroMutableOpResolver<$1>;

inline TfLiteStatus RegisterModelOperators(ModelOpResolver& resolver) {
$2  return kTfLiteOk;
}

#endif
)",
      has_microcode ? "#include \"tensorflow/lite/micro/kernels/neutron/neutron.h\"\n" : "",
      std::max<size_t>(needs.operators.size(), 1), calls);
}

std::string WriteCHeader(std::string_view file, const MicroNeeds& needs, bool must_be_in_sram) {
  return absl::StrCat(
      absl::Substitute(R"(/* A .tflite model, written by Neutron Forge. */
#ifndef MODEL_TFLITE_H_
#define MODEL_TFLITE_H_

#include <stdint.h>

/* Define this before including the file to choose another section. */
#ifndef MODEL_TFLITE_ATTRIBUTES
$0#endif

#define MODEL_TFLITE_SIZE $1u

/* For the tensors. The arena must also hold the interpreter's tables and optimized kernels' scratch. */
#define MODEL_PLANNED_ARENA_SIZE $2u
/* For MicroResourceVariables::Create. */
#define MODEL_RESOURCE_VARIABLES $3u

static const uint8_t model_tflite[MODEL_TFLITE_SIZE] MODEL_TFLITE_ATTRIBUTES __attribute__((aligned($4))) = )",
                       must_be_in_sram ? pte::DefinePlacement("MODEL_TFLITE_ATTRIBUTES")
                                       : "#define MODEL_TFLITE_ATTRIBUTES\n",
                       file.size(), needs.arena_bytes, needs.variables, kAlignment),
      pte::CInitializer(file), ";\n\n#endif\n");
}

}  // namespace nforge::core::whole
