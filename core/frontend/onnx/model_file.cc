#include "core/frontend/onnx/model_file.h"

#include <filesystem>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "core/base/refusal.h"
#include "core/base/text.h"
#include "core/frontend/onnx/onnx.h"
#include "core/frontend/proto/parse_cost.h"
#include "core/graph/limits.h"

namespace nforge::core::onnx {
namespace {

namespace v1 = neutron::v1;

absl::Cord InPlace(const SharedBytes& bytes) {
  return absl::MakeCordFromExternal(bytes.view(), [bytes] {});
}

class ExternalData {
 public:
  using Read = absl::FunctionRef<absl::StatusOr<SharedBytes>(const std::string&)>;

  ExternalData(Read read, size_t model_bytes) : read_(read), total_(model_bytes) {}

  // The parser has limited the depth.
  void Inline(GraphProto& graph) {
    for (TensorProto& tensor : *graph.mutable_initializer()) Inline(tensor);
    for (NodeProto& node : *graph.mutable_node()) {
      for (AttributeProto& attribute : *node.mutable_attribute()) {
        if (attribute.has_t()) Inline(*attribute.mutable_t());
        if (attribute.has_g()) Inline(*attribute.mutable_g());
      }
    }
  }

  bool found_any() const { return !files_.empty(); }

 private:
  void Inline(TensorProto& tensor) {
    if (tensor.data_location() != TensorProto::EXTERNAL) return;
    absl::flat_hash_map<std::string, std::string> entries;
    for (const StringStringEntryProto& entry : tensor.external_data())
      entries[entry.key()] = entry.value();
    const std::string location = entries["location"];
    const SharedBytes& bytes = File(location);
    const std::string_view file = bytes.view();
    Require(!IsLfsPointer(file), Quoted(location), kIsLfsPointer);
    const auto number = [&](const std::string& key, size_t most, size_t if_absent) {
      size_t value = if_absent;
      Require((!entries.contains(key) || absl::SimpleAtoi(entries[key], &value)) && value <= most,
              "the data of ", Quoted(tensor.name()), " lies outside ", Quoted(location),
              ". Is that file truncated?");
      return value;
    };
    const std::string_view rest = file.substr(number("offset", file.size(), 0));
    const std::string_view data = rest.substr(0, number("length", rest.size(), rest.size()));
    total_ += data.size();
    Require(total_ < kMaxGraphFileBytes,
            "with its external data, the model is over the limit of 2 GiB");
    tensor.set_raw_data(InPlace(bytes.Slice(data.data() - file.data(), data.size())));
    tensor.clear_external_data();
    tensor.clear_data_location();
  }

  const SharedBytes& File(const std::string& location) {
    if (const auto found = files_.find(location); found != files_.end()) return found->second;
    const std::filesystem::path path = location;
    Require(!location.empty() && location.find('\0') == std::string::npos && path.is_relative() &&
                std::ranges::count(path, "..") == 0,
            "its external data ", Quoted(location), " is not beside the model");
    const absl::StatusOr<SharedBytes> file = read_(location);
    Require(file.ok(), "its external data ", Quoted(location),
            " cannot be read: ", file.status().message());
    return files_[location] = *file;
  }

  Read read_;
  size_t total_;
  absl::flat_hash_map<std::string, SharedBytes> files_;
};

void DescribePort(const ValueInfoProto& value, v1::InspectedPort& port) {
  port.set_name(Printable(value.name()));
  const TypeProto::Tensor& type = value.type().tensor_type();
  const std::string name = absl::AsciiStrToLower(TensorProto::DataType_Name(type.elem_type()));
  port.set_data_type(name == "float" ? "float32" : name);
  for (const TensorShapeProto::Dimension& size : type.shape().dim())
    port.add_shape(size.has_dim_value() ? size.dim_value() : -1);
}

}  // namespace

ModelProto& ParseModel(std::string_view file, google::protobuf::Arena& arena) {
  Require(file.size() <= kMaxGraphFileBytes, "the file is over the limit of 2 GiB");
  // Two bytes can become a message of two hundred.
  const uint64_t most = (uint64_t{256} << 20) + 8 * file.size();
  Require(ParseCost(file, *ModelProto::descriptor()) <= most,
          "parsing the ONNX model would take over ", FormatBytes(most));
  auto* model = google::protobuf::Arena::Create<ModelProto>(&arena);
  Require(model->ParseFromString(InPlace(SharedBytes::Borrow(file))) && model->has_graph() &&
              model->graph().output_size() > 0,
          "not a valid ONNX model: it is truncated, damaged or something else");
  return *model;
}

absl::StatusOr<absl::Cord> WithExternalData(std::string_view file, ExternalData::Read read) try {
  // Searching a small file is quicker than parsing it.
  if (file.size() < kLargeFileBytes && !absl::StrContains(file, "\x08location"))
    return absl::Cord();
  google::protobuf::Arena arena;
  ModelProto& model = ParseModel(file, arena);
  ExternalData data(read, file.size());
  data.Inline(*model.mutable_graph());
  return data.found_any() ? model.SerializeAsCord() : absl::Cord();
} catch (const Refusal& refusal) {
  return absl::InvalidArgumentError(refusal.what());
}

absl::Status Inspect(std::string_view file, v1::Inspection& out) try {
  google::protobuf::Arena arena;
  const GraphProto& graph = ParseModel(file, arena).graph();
  out.set_kind("ONNX model");
  absl::flat_hash_set<std::string_view> constants;
  for (const TensorProto& tensor : graph.initializer()) constants.insert(tensor.name());
  for (const ValueInfoProto& input : graph.input()) {
    if (!constants.contains(input.name())) DescribePort(input, *out.add_inputs());
  }
  for (const ValueInfoProto& output : graph.output()) DescribePort(output, *out.add_outputs());
  for (const NodeProto& node : graph.node()) out.add_operators(Printable(node.op_type()));
  return absl::OkStatus();
} catch (const Refusal& refusal) {
  return absl::InvalidArgumentError(refusal.what());
}

}  // namespace nforge::core::onnx
