#include "core/backend/whole_model/micro.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "core/base/text.h"
#include "core/builtins/micro_kernels.h"

namespace nforge::core::whole {
namespace {

using litert::Builtin;
using litert::Document;
using litert::TensorType;

// Only these operators' kernels have a smaller form for int8 that is right in NXP's library.
constexpr Builtin kWithInt8Kernel[] = {
    Builtin::ADD,         Builtin::AVERAGE_POOL_2D,   Builtin::CONV_2D, Builtin::FULLY_CONNECTED,
    Builtin::MAX_POOL_2D, Builtin::DEPTHWISE_CONV_2D, Builtin::MUL,     Builtin::SOFTMAX};

bool IsAllInt8(const Document::Subgraph& graph, const Document::Operator& op) {
  const auto is_int8 = [&graph](int id) {
    return id >= 0 && graph.tensors[id].type == TensorType::INT8;
  };
  return std::ranges::all_of(op.outputs, is_int8) &&
         std::ranges::all_of(op.inputs | std::views::take(2), is_int8);
}

constexpr std::string_view kLstm = "UNIDIRECTIONAL_SEQUENCE_LSTM";

constexpr std::string_view kLstmKernel = R"(
// CMSIS-NN's kernel starts every call from a state of zeros, so 8-bit layers get the reference one.
static inline TFLMRegistration @Model@LstmKernel() {
  TFLMRegistration kernel = tflite::Register_UNIDIRECTIONAL_SEQUENCE_LSTM();
  kernel.prepare = [](TfLiteContext* context, TfLiteNode* node) {
    TF_LITE_ENSURE_STATUS(tflite::Register_UNIDIRECTIONAL_SEQUENCE_LSTM().prepare(context, node));
    auto& layer = *static_cast<tflite::OpDataLSTM*>(node->user_data);
    if (tflite::micro::GetEvalInput(context, node, 0)->type != kTfLiteInt8) return kTfLiteOk;
    // It needs a fourth buffer.
    const size_t cells = layer.size_info.batch_size * layer.size_info.state_dimension;
    return context->RequestScratchBufferInArena(context, 2 * cells, &layer.buffer_indices[3]);
  };
  kernel.invoke = [](TfLiteContext* context, TfLiteNode* node) {
    if (tflite::micro::GetEvalInput(context, node, 0)->type != kTfLiteInt8)
      return tflite::Register_UNIDIRECTIONAL_SEQUENCE_LSTM().invoke(context, node);
    const auto& layer = *static_cast<tflite::OpDataLSTM*>(node->user_data);
    auto tensors = tflite::CreateLSTMKernelContent(context, node);
    return tflite::EvalLstm<int8_t, int8_t, int16_t, int32_t>(
        layer, tensors, tflite::CreateLSTMBuffers<int16_t>(context, layer.buffer_indices));
  };
  return kernel;
}
)";

}  // namespace

MicroNeeds FindMicroNeeds(const Document& document) {
  std::set<std::string> operators, missing, variables, general;
  for (const Document::Subgraph& graph : document.subgraphs) {
    for (const Document::Operator& op : graph.operators) {
      operators.insert(op.name());
      if (std::ranges::count(kWithInt8Kernel, op.code) == 0 || !IsAllInt8(graph, op))
        general.insert(op.name());
      if (std::string kernel = builtins::MissingKernel(graph, op); !kernel.empty())
        missing.insert(std::move(kernel));
      if (op.code == Builtin::VAR_HANDLE)
        variables.emplace(flatbuffers::GetStringView(
            op.options.As<litert::VariableOptions>(litert::Options::Variable).name()));
    }
  }
  MicroNeeds needs = {{operators.begin(), operators.end()},
                      {missing.begin(), missing.end()},
                      ArenaOf(document),
                      static_cast<int>(variables.size())};
  std::ranges::set_difference(operators, general, std::back_inserter(needs.only_in_int8));
  return needs;
}

std::string WriteOpResolver(const MicroNeeds& needs, const pte::FirmwareName& name) {
  std::string calls, includes;
  for (const std::string& op : needs.operators) {
    std::string call = builtins::Registration(op);
    if (op == kLstm) {
      call.insert(call.size() - 1, name.Fill("@Model@LstmKernel()"));
    } else if (std::ranges::count(needs.only_in_int8, op) > 0) {
      call.insert(call.size() - 1, absl::StrCat("tflite::Register_", op, "_INT8()"));
    }
    if (!call.empty()) {
      absl::StrAppend(&calls, "  TF_LITE_ENSURE_STATUS(resolver.", call, ");\n");
    } else {
      // In quotes, no name can end the comment or continue it.
      absl::StrAppend(&calls, "  // There is room for ", JsonString(op),
                      ", which has no kernel in TFLite Micro.\n");
    }
  }
  const auto has = [&needs](std::string_view op) {
    return std::ranges::count(needs.operators, op) > 0;
  };
  if (has(kLstm)) includes += "#include \"tensorflow/lite/micro/kernels/lstm_eval.h\"\n";
  if (has("NeutronGraph"))
    includes += "#include \"tensorflow/lite/micro/kernels/neutron/neutron.h\"\n";
  return absl::Substitute(name.Fill(R"(// The operators of a model, written by Neutron Forge.
$0
$1#include "tensorflow/lite/micro/micro_mutable_op_resolver.h"

using @Model@OpResolver = tflite::MicroMutableOpResolver<$2>;
$3
static inline TfLiteStatus Register@Model@Operators(@Model@OpResolver& resolver) {
$4  return kTfLiteOk;
}

#endif
)"),
                          name.Guard("OP_RESOLVER", calls), includes,
                          std::max<size_t>(needs.operators.size(), 1),
                          has(kLstm) ? name.Fill(kLstmKernel) : "", calls);
}

std::string WriteCHeader(std::string_view file, const MicroNeeds& needs, bool must_be_in_sram,
                         const pte::FirmwareName& name) {
  return pte::WithCInitializer(
      absl::Substitute(name.Fill(R"(/* A .tflite model, written by Neutron Forge. */
$0
#include <stdint.h>

/* Define this before including the file to choose another section. */
#ifndef @MODEL@_TFLITE_ATTRIBUTES
$1#endif

#define @MODEL@_TFLITE_SIZE $2u

/* TFLite Micro's whole arena on a 32-bit board. Align it to 16 bytes. */
#define @MODEL@_ARENA_SIZE $3u
/* The part of it that holds the tensors. */
#define @MODEL@_PLANNED_ARENA_SIZE $4u
/* For MicroResourceVariables::Create. */
#define @MODEL@_RESOURCE_VARIABLES $5u

static const uint8_t @model@_tflite[@MODEL@_TFLITE_SIZE] @MODEL@_TFLITE_ATTRIBUTES __attribute__((aligned(16))) = )"),
                       name.Guard("TFLITE", file),
                       name.Fill(must_be_in_sram ? pte::DefinePlacement("@MODEL@_TFLITE_ATTRIBUTES")
                                                 : "#define @MODEL@_TFLITE_ATTRIBUTES\n"),
                       file.size(), needs.arena.total_bytes, needs.arena.planned_bytes,
                       needs.variables),
      file, ";\n\n#endif\n");
}

}  // namespace nforge::core::whole
