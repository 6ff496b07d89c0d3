#include "core/builtins/micro_kernels.h"

#include <climits>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "core/litert/operator_view.h"
#include "core/target/target.h"

namespace nforge::core::builtins {
namespace {

using litert::Builtin;
using litert::Document;
using litert::TensorType;

// A bit for each TensorType.
using Types = uint32_t;
constexpr Types Only(TensorType type) {
  return static_cast<unsigned>(type) < 32 ? Types{1} << static_cast<int>(type) : 0;
}
constexpr Types kF32 = Only(TensorType::FLOAT32), kI8 = Only(TensorType::INT8),
                kU8 = Only(TensorType::UINT8), kI16 = Only(TensorType::INT16),
                kI32 = Only(TensorType::INT32), kU32 = Only(TensorType::UINT32),
                kI64 = Only(TensorType::INT64), kBool = Only(TensorType::BOOL), kAny = ~Types{0};

// MicroMutableOpResolver's methods, without "Add". Each is its builtin's name in other case. Those
// that NXP's build lacks are left out.
constexpr std::pair<std::string_view, Types> kBuiltinKernels[] = {
    {"AssignVariable BroadcastTo CallOnce If ReadVariable Reshape Shape Squeeze VarHandle While",
     kAny},
    {"Ceil Cos Exp Floor FloorDiv FloorMod L2Pool2D Log Neg Round Sin Sqrt Square", kF32},
    {"AddN ArgMax ArgMin BatchToSpaceNd CumSum DepthToSpace Elu EmbeddingLookup Gather GatherNd "
     "HardSwish "
     "L2Normalization LogSoftmax MirrorPad ResizeBilinear SpaceToBatchNd SpaceToDepth Svdf",
     kF32 | kI8},
    {"Abs AveragePool2D BatchMatMul Conv2D DepthwiseConv2D ExpandDims FullyConnected LeakyRelu "
     "Logistic MaxPool2D Mean "
     "Prelu Relu Relu6 ResizeNearestNeighbor Rsqrt SelectV2 Softmax Sum Tanh Transpose "
     "TransposeConv "
     "UnidirectionalSequenceLSTM",
     kF32 | kI8 | kI16},
    {"ReduceMax", kF32 | kI8},
    {"Div Fill", kF32 | kI8 | kI32},
    {"Add Mul Pad PadV2 Split SplitV SquaredDifference Sub Unpack", kF32 | kI8 | kI16 | kI32},
    {"GreaterEqual Less LessEqual ZerosLike", kF32 | kI8 | kI32 | kI64},
    {"Equal NotEqual", kF32 | kI8 | kI32 | kI64 | kBool},
    {"Greater Maximum Minimum Pack", kF32 | kI8 | kI16 | kI32 | kI64},
    {"Slice StridedSlice", kF32 | kI8 | kI16 | kI32 | kBool},
    {"Concatenation", kF32 | kI8 | kI16 | kI32 | kI64 | kBool},
    {"LogicalAnd LogicalNot LogicalOr", kBool},
    {"BroadcastArgs", kI32 | kI64},
    {"Cast", kF32 | kI8 | kI16 | kI32 | kU32 | kBool},
    {"Dequantize", kI8 | kU8 | kI16},
    {"Quantize", kF32 | kI8 | kU8 | kI16 | kI32},
};

// The custom operators of its signal library are "Signal" and the method's name.
constexpr std::string_view kSignalMethods =
    "Delay Energy FftAutoScale FilterBank FilterBankLog FilterBankSpectralSubtraction "
    "FilterBankSquareRoot Framer Irfft OverlapAdd PCAN Rfft Stacker Window";

struct MicroKernel {
  std::string_view method;
  Types types = 0;
};

// `name` is in any case, with or without underscores.
MicroKernel FindMicroKernel(std::string_view name) {
  const auto plain = [](std::string_view text) {
    return absl::AsciiStrToUpper(absl::StrReplaceAll(text, {{"_", ""}}));
  };
  static const auto* const kByName = [&plain] {
    auto* kernels = new absl::flat_hash_map<std::string, MicroKernel>;
    for (const auto& [methods, types] : kBuiltinKernels) {
      for (const std::string_view method : absl::StrSplit(methods, ' '))
        (*kernels)[plain(method)] = {method, types};
    }
    for (const std::string_view method : absl::StrSplit(kSignalMethods, ' '))
      (*kernels)["SIGNAL" + plain(method)] = {method, kAny};
    return kernels;
  }();
  const auto found = kByName->find(plain(name));
  return found == kByName->end() ? MicroKernel() : found->second;
}

// What an operator can make of an operand of this type.
Types ResultTypes(Builtin code, TensorType operand) {
  if (code == Builtin::CAST) return kF32 | kI8 | kI16 | kI32 | kU32 | kBool;
  if (code == Builtin::ARG_MAX || code == Builtin::ARG_MIN || code == Builtin::SHAPE) return kI32;
  if (code != Builtin::QUANTIZE) return kAny;
  if (operand == TensorType::UINT8) return kI8;
  if (operand == TensorType::INT8) return kI8 | kU8 | kI16 | kI32;
  return operand == TensorType::INT16 ? kI8 | kI16 | kI32 : kI8 | kI16;
}

// The most axes of a result.
int RankLimit(Builtin code) {
  using enum Builtin;
  if (code == PRELU) return 4;
  return code == TRANSPOSE || code == SLICE || code == PAD || code == PADV2 ? kMaxMicroRank
                                                                            : INT_MAX;
}

}  // namespace

std::string Registration(std::string_view op) {
  if (op == "NeutronGraph")
    return "AddCustom(tflite::GetString_NEUTRON_GRAPH(), tflite::Register_NEUTRON_GRAPH())";
  if (op == "TFLite_Detection_PostProcess") return "AddDetectionPostprocess()";
  if (op == "CIRCULAR_BUFFER") return "AddCircularBuffer()";
  const std::string_view method = FindMicroKernel(op).method;
  return method.empty() ? "" : absl::StrCat("Add", method, "()");
}

bool MicroRuns(Builtin code, TensorType type) {
  return (FindMicroKernel(EnumNameBuiltin(code)).types & Only(type)) != 0;
}

std::string MissingKernel(const Document::Subgraph& graph, const Document::Operator& op) {
  using enum Builtin;
  std::string name = op.name();
  if (Registration(name).empty()) return name;
  const size_t data =
      op.code == TRANSPOSE_CONV ? 2
      : op.code == SPLIT || op.code == SELECT_V2 || op.code == FILL || op.code == EMBEDDING_LOOKUP
          ? 1
          : 0;
  if (op.code == CUSTOM || op.outputs.empty() || data >= op.inputs.size() || op.inputs[data] < 0)
    return "";
  const Document::Tensor &operand = graph.tensors[op.inputs[data]],
                         &result = graph.tensors[op.outputs[0]];
  const auto of = [&name](const auto&... form) { return absl::StrCat(name, " of ", form...); };
  if (!MicroRuns(op.code, operand.type)) return of(TypeName(operand.type));
  if ((ResultTypes(op.code, operand.type) & Only(result.type)) == 0)
    return of(TypeName(result.type));
  const TensorType second =
      op.inputs.size() > 1 && op.inputs[1] >= 0 ? graph.tensors[op.inputs[1]].type : operand.type;
  if ((op.code == GATHER || op.code == GATHER_ND) && second != TensorType::INT32)
    return of(TypeName(second), " indices");
  const bool has_weights = op.code == CONV_2D || op.code == DEPTHWISE_CONV_2D ||
                           op.code == FULLY_CONNECTED || op.code == TRANSPOSE_CONV;
  if (has_weights && operand.type == TensorType::FLOAT32 && second != operand.type)
    return of("float32 with ", TypeName(second), " weights");
  return Rank(result.shape) > RankLimit(op.code) ? of(Rank(result.shape), " axes") : "";
}

}  // namespace nforge::core::builtins
