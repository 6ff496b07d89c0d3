#include "core/frontend/torch/values.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "core/base/permutation.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"

namespace nforge::core::pt2 {
namespace {

namespace v1 = neutron::v1;

absl::Status Dynamic(std::string_view what) {
  return absl::InvalidArgumentError(
      absl::StrCat("the model has dynamic shapes or data-dependent values (", Printable(what),
                   "), and the NPU needs fixed ones. Export it without dynamic_shapes, and without "
                   ".item() or boolean indexing"));
}

absl::StatusOr<v1::DataType> ReadScalarType(const Json& json) {
  switch (json.Int()) {
    case 1:
      return v1::DATA_TYPE_UINT8;
    case 2:
      return v1::DATA_TYPE_INT8;
    case 3:
      return v1::DATA_TYPE_INT16;
    case 4:
      return v1::DATA_TYPE_INT32;
    case 5:
      return v1::DATA_TYPE_INT64;
    case 6:
      return v1::DATA_TYPE_FLOAT16;
    case 7:
      return v1::DATA_TYPE_FLOAT32;
    case 8:
      return v1::DATA_TYPE_FLOAT64;
    case 12:
      return v1::DATA_TYPE_BOOL;
    case 13:
      return v1::DATA_TYPE_BFLOAT16;
    default:
      return absl::InvalidArgumentError(
          absl::StrCat("its element type (number ", json.Int(),
                       ") is complex, float8 or a wide unsigned integer. Use real floats, signed "
                       "integers or uint8"));
  }
}

absl::StatusOr<int64_t> ReadSize(const Json& json) {
  const auto [kind, value] = json.Variant();
  if (kind == "as_expr") return Dynamic("a size is symbolic");
  return value.Int();
}

bool HasOrder(const TensorMeta& meta, const Permutation& order) {
  int64_t previous = std::numeric_limits<int64_t>::max();
  for (const int64_t axis : order) {
    if (meta.shape[axis] == 1 || meta.strides[axis] == 0) continue;
    if (meta.strides[axis] > std::exchange(previous, meta.strides[axis])) return false;
  }
  return true;
}

// `kind` is the variant's name without "as_".
absl::Status ReadValue(std::string_view kind, const Json& json, v1::Value& out) {
  if (kind == "none") return absl::OkStatus();
  if (kind == "optional_tensor" || kind.starts_with("sym_")) {
    if (json.Variant().first == "as_name")
      return Dynamic(absl::StrCat("an argument is ", json.Variant().second.Text()));
    return ReadArgument(json, out);
  }
  if (kind == "tensor") {
    out.set_node(json["name"].Text());
  } else if (kind == "int") {
    out.set_integer(json.Int());
  } else if (kind == "float") {
    out.set_real(json.Real());
  } else if (kind == "bool") {
    out.set_boolean(json.Bool());
  } else if (kind == "string") {
    out.set_text(json.Text());
  } else if (kind == "scalar_type") {
    NFORGE_ASSIGN_OR_RETURN(const v1::DataType type, ReadScalarType(json));
    out.set_data_type(type);
  } else if (kind == "memory_format") {
    constexpr std::string_view kFormats[] = {"unknown", "contiguous_format", "channels_last",
                                             "channels_last_3d", "preserve_format"};
    out.set_text(absl::StrCat("torch.", kFormats[std::clamp<int64_t>(json.Int(), 0, 4)]));
  } else if (kind == "layout") {
    out.set_text(json.Int() == 7 ? "torch.strided" : "torch.sparse");
  } else if (kind == "device") {
    out.set_text(json["type"].Text());
  } else {
    return absl::InvalidArgumentError(absl::StrCat("an argument of the kind ", Quoted(kind),
                                                   " cannot be compiled. Replace this operator"));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<TensorMeta> ReadTensorMeta(const Json& json) {
  TensorMeta meta;
  NFORGE_ASSIGN_OR_RETURN(meta.type, ReadScalarType(json["dtype"]));
  for (const Json& size : json["sizes"].Items()) {
    NFORGE_ASSIGN_OR_RETURN(meta.shape.emplace_back(), ReadSize(size));
  }
  for (const Json& stride : json["strides"].Items()) {
    NFORGE_ASSIGN_OR_RETURN(meta.strides.emplace_back(), ReadSize(stride));
  }
  NFORGE_ASSIGN_OR_RETURN(meta.offset, ReadSize(json["storage_offset"]));
  if (meta.strides.size() != meta.shape.size())
    return absl::InvalidArgumentError("it is sparse. Convert it with to_dense()");
  return meta;
}

void WriteType(const TensorMeta& meta, v1::TensorType& out, bool any_order) {
  out.set_data_type(meta.type);
  out.mutable_shape()->Add(meta.shape.begin(), meta.shape.end());
  Permutation order = IdentityPermutation(Rank(meta.shape));
  if (HasOrder(meta, order)) return;
  if (Rank(order) == 4 && HasOrder(meta, ChannelsLast())) {
    order = ChannelsLast();
  } else if (any_order) {
    std::ranges::stable_sort(order, std::greater(),
                             [&](int64_t axis) { return meta.strides[axis]; });
  } else {
    return;
  }
  for (const int64_t axis : order) out.add_dim_order(static_cast<int32_t>(axis));
}

absl::Status ReadArgument(const Json& json, v1::Value& out) {
  auto [kind, value] = json.Variant();
  absl::ConsumePrefix(&kind, "as_");
  if (!absl::ConsumeSuffix(&kind, "s")) return ReadValue(kind, value, out);
  v1::ValueList& list = *out.mutable_list();
  for (const Json& item : value.Items())
    NFORGE_RETURN_IF_ERROR(ReadValue(kind, item, *list.add_items()));
  return absl::OkStatus();
}

bool HasMark(const Json& metadata, std::string_view key) {
  const std::optional<Json> custom = metadata.Find("custom");
  return custom && absl::StrContains(custom->Text(), key);
}

void ReadOrigin(const Json& metadata, v1::Origin& out) {
  // Entries of "key,path,type" from the outermost module to the innermost, with ';' between them.
  if (const std::optional<Json> stack = metadata.Find("nn_module_stack")) {
    const std::string_view text = stack->Text();
    const std::vector<std::string_view> innermost =
        absl::StrSplit(text.substr(text.rfind(';') + 1), ',');
    if (innermost.size() > 1) out.set_module(innermost[1]);
  }
  // The innermost frame that is the user's. A line of PyTorch's own would tell them nothing.
  const std::optional<Json> trace = metadata.Find("stack_trace");
  for (const std::string_view frame : absl::StrSplit(trace ? trace->Text() : "", "File \"")) {
    constexpr std::string_view kSeparator = "\", line ";
    const size_t end = frame.find(kSeparator);
    if (end == std::string_view::npos) continue;
    const std::string_view file = frame.substr(0, end),
                           rest = frame.substr(end + kSeparator.size());
    const bool own = !absl::StrContains(file, "/torch/") && !absl::StrContains(file, "\\torch\\") &&
                     !file.starts_with('<');
    uint32_t line = 0;
    if (!own || !absl::SimpleAtoi(rest.substr(0, rest.find(',')), &line)) continue;
    out.set_file(file);
    out.set_line(line);
  }
}

}  // namespace nforge::core::pt2
