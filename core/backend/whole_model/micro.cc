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
#include "core/ir/placement.h"

namespace nforge::core::whole {
namespace {

using litert::Builtin;
using litert::Document;
using litert::TensorType;

constexpr int64_t kAlignment = 16;

// MicroMutableOpResolver's methods, without "Add". Each is its builtin's name in other case.
constexpr std::string_view kBuiltinMethods =
    "Abs Add AddN ArgMax ArgMin AssignVariable AveragePool2D BatchMatMul BatchToSpaceNd "
    "BroadcastArgs "
    "BroadcastTo CallOnce Cast Ceil Concatenation Conv2D Cos CumSum DepthToSpace DepthwiseConv2D "
    "Dequantize "
    "Div DynamicUpdateSlice Elu EmbeddingLookup Equal Exp ExpandDims Fill Floor FloorDiv FloorMod "
    "FullyConnected Gather GatherNd Greater GreaterEqual HardSwish If L2Normalization L2Pool2D "
    "LeakyRelu Less "
    "LessEqual Log LogicalAnd LogicalNot LogicalOr Logistic LogSoftmax Maximum MaxPool2D Mean "
    "Minimum "
    "MirrorPad Mul Neg NotEqual Pack Pad PadV2 Prelu Quantize ReadVariable ReduceAll ReduceMax "
    "ReduceMin Relu "
    "Relu6 Reshape ResizeBilinear ResizeNearestNeighbor ReverseV2 Round Rsqrt SelectV2 Shape Sin "
    "Slice "
    "Softmax SpaceToBatchNd SpaceToDepth Split SplitV Sqrt Square SquaredDifference Squeeze "
    "StridedSlice Sub "
    "Sum Svdf Tanh Transpose TransposeConv UnidirectionalSequenceLSTM Unpack VarHandle While "
    "ZerosLike";

// The custom operators of its signal library are "Signal" and the method's name.
constexpr std::string_view kSignalMethods =
    "Delay Energy FftAutoScale FilterBank FilterBankLog FilterBankSpectralSubtraction "
    "FilterBankSquareRoot "
    "Framer Irfft OverlapAdd PCAN Rfft Stacker Window";

// The call that registers an operator. Empty if there is none.
std::string Registration(std::string_view op) {
  if (op == "NeutronGraph")
    return "AddCustom(tflite::GetString_NEUTRON_GRAPH(), tflite::Register_NEUTRON_GRAPH())";
  if (op == "TFLite_Detection_PostProcess") return "AddDetectionPostprocess()";
  if (op == "CIRCULAR_BUFFER") return "AddCircularBuffer()";
  const bool is_signal = op.starts_with("Signal");
  const std::string plain =
      absl::AsciiStrToUpper(absl::StrReplaceAll(op.substr(is_signal ? 6 : 0), {{"_", ""}}));
  for (const std::string_view method :
       absl::StrSplit(is_signal ? kSignalMethods : kBuiltinMethods, ' ')) {
    if (absl::AsciiStrToUpper(method) == plain) return absl::StrCat("Add", method, "()");
  }
  return "";
}

// The gaps among the types that models really have. A kernel may lack others.
std::optional<TensorType> UnsupportedType(const Document::Subgraph& graph,
                                          const Document::Operator& op) {
  using enum Builtin;
  constexpr Builtin kFloatOnly[] = {EXP, LOG, SIN, COS, SQRT, SQUARE, NEG, FLOOR, CEIL, ROUND};
  constexpr Builtin kAnyType[] = {CUSTOM, QUANTIZE, DEQUANTIZE, RESHAPE};
  if (op.inputs.empty() || op.inputs[0] < 0 || op.outputs.empty() ||
      std::ranges::count(kAnyType, op.code) > 0)
    return std::nullopt;
  const TensorType in = graph.tensors[op.inputs[0]].type, out = graph.tensors[op.outputs[0]].type;
  if (in == TensorType::UINT8 ||
      (in != TensorType::FLOAT32 && std::ranges::count(kFloatOnly, op.code) > 0))
    return in;
  if ((op.code == CAST || op.code == ARG_MAX || op.code == ARG_MIN) &&
      (in == TensorType::INT64 || out == TensorType::INT64))
    return TensorType::INT64;
  return std::nullopt;
}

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
      const std::string name = op.name();
      if (operators.insert(name).second && Registration(name).empty()) missing.insert(name);
      if (const std::optional<TensorType> type = UnsupportedType(graph, op);
          type && !missing.contains(name))
        missing.insert(
            absl::StrCat(name, " of ", absl::AsciiStrToLower(EnumNameTensorType(*type))));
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
    if (const std::string call = Registration(op); !call.empty()) {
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
