#include "core/frontend/onnx/attributes.h"

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "core/base/refusal.h"
#include "core/base/text.h"

namespace nforge::core::onnx {
namespace {

// For some operators, each attribute as NAME:TYPE or, with all the values that are known,
// NAME=A|B. An operator that is not listed has none. The types are i, f, s, t and g for an integer,
// a float, a string, a tensor and a graph, and in upper case a list of those.
constexpr std::pair<std::string_view, std::string_view> kAttributes[] = {
    {"Conv ConvTranspose MaxPool AveragePool QLinearConv QLinearConvTranspose QLinearAveragePool",
     "auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER| dilations:I kernel_shape:I pads:I strides:I"},
    {"Conv ConvTranspose QLinearConv QLinearConvTranspose", "group:i"},
    {"ConvTranspose QLinearConvTranspose", "output_padding:I output_shape:I"},
    {"MaxPool AveragePool QLinearAveragePool", "ceil_mode=0|1"},
    {"MaxPool", "storage_order=0|1"},
    {"AveragePool QLinearAveragePool", "count_include_pad=0|1"},
    {"QLinearConv QLinearConvTranspose QLinearAveragePool QLinearGlobalAveragePool",
     "channels_last=0|1"},
    {"Gemm QGemm", "alpha:f transA:i transB:i"},
    {"Gemm HardSigmoid", "beta:f"},
    {"Celu Elu HardSigmoid LeakyRelu QLinearLeakyRelu Selu", "alpha:f"},
    {"Selu", "gamma:f"},
    {"Gelu", "approximate=none|tanh"},
    {"ArgMax ArgMin Concat QLinearConcat DequantizeLinear QuantizeLinear Flatten Gather "
     "LayerNormalization "
     "RMSNormalization LpNormalization Softmax QLinearSoftmax LogSoftmax Split",
     "axis:i"},
    {"QLinearSoftmax", "opset:i"},
    {"Softmax LogSoftmax", "first_axis:i"},
    {"GatherElements ScatterElements Scatter TopK OneHot", "axis:i"},
    {"ScatterElements ScatterND", "reduction=none|add|mul|max|min"},
    {"GatherND", "batch_dims:i"},
    {"TopK", "k:i largest=0|1 sorted=0|1"},
    {"Einsum", "equation:s"},
    {"IsInf", "detect_negative=0|1 detect_positive=0|1"},
    {"GridSample", "align_corners=0|1 mode=bilinear|linear|nearest padding_mode=zeros|border"},
    {"LRN", "alpha:f beta:f bias:f size:i"},
    {"Swish ThresholdedRelu", "alpha:f"},
    {"ArgMax ArgMin", "keepdims:i select_last_index=0|1"},
    {"ReduceL1 ReduceLogSum ReduceLogSumExp ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd "
     "ReduceSum ReduceSumSquare "
     "QLinearReduceMean",
     "axes:I keepdims:i noop_with_empty_axes:i"},
    {"BatchNormalization InstanceNormalization GroupNormalization LayerNormalization "
     "RMSNormalization",
     "epsilon:f"},
    {"BatchNormalization", "momentum:f training_mode=0|1"},
    {"GroupNormalization", "num_groups:i"},
    // The precision of the sums, which are in float32 here.
    {"GroupNormalization LayerNormalization RMSNormalization Range", "stash_type:i"},
    {"LpNormalization", "p=1|2"},
    {"CumSum", "exclusive=0|1 reverse=0|1"},
    {"LSTM GRU RNN",
     "activation_alpha:F activation_beta:F activations:S clip:f "
     "direction=forward|reverse|bidirectional hidden_size:i layout=0|1"},
    {"LSTM", "input_forget=0|1"},
    {"GRU", "linear_before_reset:i"},
    // These two matter only for 8-bit floats.
    {"Cast CastLike", "saturate:i round_mode:s"},
    {"Cast", "to:i"},
    {"QuantizeLinear", "block_size=0 output_dtype:i precision=0|1 saturate:i"},
    {"DequantizeLinear", "block_size=0 output_dtype=0|1"},
    {"Constant ConstantOfShape", "value:t"},
    {"Constant", "value_float:f value_floats:F value_int:i value_ints:I"},
    {"DepthToSpace SpaceToDepth", "blocksize:i mode=DCR|CRD"},
    {"Dropout", "seed:i"},
    {"If", "else_branch:g then_branch:g"},
    {"Mod", "fmod=0|1"},
    {"Pad", "mode=constant|reflect|edge|wrap"},
    {"Reshape", "allowzero=0|1"},
    {"Resize",
     "antialias=0|1 axes:I coordinate_transformation_mode:s cubic_coeff_a:f exclude_outside=0|1 "
     "extrapolation_value:f "
     "keep_aspect_ratio_policy=stretch|not_larger|not_smaller mode=nearest|linear|cubic "
     "nearest_mode=round_prefer_floor|round_prefer_ceil|floor|ceil|simple"},
    {"Shape", "end:i start:i"},
    {"Split", "num_outputs:i"},
    {"Transpose", "perm:I"},
    {"Trilu", "upper:i"},
};

// What follows the attribute's name in that table. Empty if it is not there.
std::string_view FindAttribute(std::string_view op_type, std::string_view name) {
  using Key = std::pair<std::string_view, std::string_view>;
  static const auto* const kKnown = [] {
    auto* known = new absl::flat_hash_map<Key, std::string_view>;
    for (const auto& [op_types, attributes] : kAttributes) {
      for (const std::string_view op : absl::StrSplit(op_types, ' ')) {
        for (const std::string_view entry : absl::StrSplit(attributes, ' ')) {
          const size_t end = entry.find_first_of(":=");
          known->emplace(Key(op, entry.substr(0, end)), entry.substr(end));
        }
      }
    }
    return known;
  }();
  const auto found = kKnown->find(Key(op_type, name));
  return found == kKnown->end() ? "" : found->second;
}

char TypeLetter(const AttributeProto& attribute) {
  // By AttributeProto's numbers.
  constexpr std::string_view kLetters = "?fistgFIS";
  return attribute.type() < std::ssize(kLetters) ? kLetters[attribute.type()] : '?';
}

void CheckDomain(const NodeProto& node) {
  const std::string_view op = node.op_type();
  // ONNX Runtime has others under the standard's names, with other meanings.
  const bool is_runtimes = op.starts_with("Q") || op == "DequantizeLinear" || op == "Gelu";
  Require(node.domain().empty() || node.domain() == "ai.onnx" ||
              (node.domain() == "com.microsoft" && is_runtimes),
          "the compiler does not know this operator of the domain ",
          Quoted(node.domain().substr(0, 100)));
}

}  // namespace

void CheckAttributes(const NodeProto& node) {
  CheckDomain(node);
  for (const AttributeProto& attribute : node.attribute()) {
    const std::string_view known = FindAttribute(node.op_type(), attribute.name());
    if (known.empty())
      Refuse("the compiler does not know its attribute ", Quoted(attribute.name()));
    const bool has_choices = known[0] == '=';
    const char type = has_choices ? (absl::ascii_isdigit(known[1]) ? 'i' : 's') : known[1];
    if (TypeLetter(attribute) != type || !attribute.ref_attr_name().empty())
      Refuse("its attribute ", Quoted(attribute.name()), " has another type than ONNX gives it");
    if (!has_choices) continue;
    const std::string value = type == 'i' ? absl::StrCat(attribute.i()) : attribute.s();
    if (!absl::c_linear_search(absl::StrSplit(known.substr(1), '|'), value))
      Refuse("its attribute ", Quoted(attribute.name()), " is ", Quoted(value),
             ", and the compiler knows only ",
             absl::StrReplaceAll(absl::StripSuffix(known.substr(1), "|"), {{"|", ", "}}));
  }
}

}  // namespace nforge::core::onnx
