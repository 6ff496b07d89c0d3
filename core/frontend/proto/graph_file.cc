#include "core/frontend/proto/graph_file.h"

#include <algorithm>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "core/base/sha256.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "core/frontend/proto/parse_cost.h"
#include "core/graph/limits.h"
#include "google/protobuf/arena.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/io/tokenizer.h"
#include "google/protobuf/json/json.h"
#include "google/protobuf/text_format.h"
#include "google/protobuf/wire_format_lite.h"

namespace nforge::core {
namespace {

namespace protobuf = google::protobuf;

class FirstError : public protobuf::io::ErrorCollector {
 public:
  void RecordError(int line, int column, std::string_view message) override {
    if (text.empty())
      text = absl::StrCat("line ", line + 1, ", column ", column + 1, ": ", message);
  }
  std::string text;
};

// A binary graph has a control character among its first tags.
bool LooksLikeText(std::string_view bytes) {
  return std::ranges::none_of(bytes.substr(0, size_t{2} * kMaxNameBytes), [](char c) {
    return absl::ascii_iscntrl(c) && !absl::ascii_isspace(c) && c != '\x1A';
  });
}

absl::Status ParseText(std::string_view text, neutron::v1::Graph& graph) {
  if (absl::StripLeadingAsciiWhitespace(text).starts_with('{')) {
    absl::Status status = protobuf::json::JsonStringToMessage(text, &graph);
    if (status.ok()) return status;
    return absl::InvalidArgumentError(
        absl::StrCat("not a neutron.v1.Graph in JSON form: ", Printable(status.message(), 400)));
  }
  FirstError error;
  protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  parser.SetRecursionLimit(100);
  if (parser.ParseFromString(text, &graph)) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("not a neutron.v1.Graph in text form: ", Printable(error.text, 400)));
}

// The content of a valid message's last field with this number, or nothing.
std::string_view LastField(std::string_view message, int number) {
  using Wire = protobuf::internal::WireFormatLite;
  protobuf::io::CodedInputStream input(reinterpret_cast<const uint8_t*>(message.data()),
                                       static_cast<int>(message.size()));
  std::string_view found;
  for (uint32_t tag = input.ReadTag(); tag != 0; tag = input.ReadTag()) {
    if (tag != Wire::MakeTag(number, Wire::WIRETYPE_LENGTH_DELIMITED)) {
      if (!Wire::SkipField(&input, tag)) return {};
      continue;
    }
    int size = 0;
    if (!input.ReadVarintSizeAsInt(&size) || !input.Skip(size)) return {};
    found = message.substr(input.CurrentPosition() - size, size);
  }
  return found;
}

// One field at a time, so that only one constant is ever held twice.
bool ParseInPlace(std::string_view bytes, neutron::v1::Graph& graph, Blobs& blobs) {
  protobuf::io::CodedInputStream input(reinterpret_cast<const uint8_t*>(bytes.data()),
                                       static_cast<int>(bytes.size()));
  for (size_t start = 0; start < bytes.size(); start = input.CurrentPosition()) {
    const int nodes = graph.nodes_size();
    if (!protobuf::internal::WireFormatLite::SkipField(&input, input.ReadTag())) return false;
    const std::string_view field = bytes.substr(start, input.CurrentPosition() - start);
    if (!graph.MergeFromString(field)) return false;
    if (graph.nodes_size() == nodes || graph.nodes(nodes).constant().data().empty()) continue;
    neutron::v1::Constant& constant = *graph.mutable_nodes(nodes)->mutable_constant();
    // Wider values than bytes would not be aligned in the file.
    const auto is_bytes = [](const neutron::v1::TensorType& type) {
      return type.data_type() == neutron::v1::DATA_TYPE_INT8 ||
             type.data_type() == neutron::v1::DATA_TYPE_UINT8;
    };
    if (constant.has_blob() || !std::ranges::all_of(graph.nodes(nodes).results(), is_bytes))
      continue;
    const std::string_view place =
        LastField(LastField(LastField(field, neutron::v1::Graph::kNodesFieldNumber),
                            neutron::v1::Node::kConstantFieldNumber),
                  neutron::v1::Constant::kDataFieldNumber);
    // A message may be written in several parts.
    if (place.empty()) continue;
    // Clearing alone would keep its memory.
    std::string().swap(*constant.mutable_data());
    constant.clear_data();
    SetData(SharedBytes::Borrow(place), constant, &blobs);
  }
  return true;
}

}  // namespace

void SetData(const SharedBytes& data, neutron::v1::Constant& constant, Blobs* blobs) {
  if (blobs == nullptr || data.size() < kLeastBlobBytes) return constant.set_data(data.view());
  constant.mutable_blob()->set_sha256(Sha256(data.view()));
  constant.mutable_blob()->set_size(data.size());
  blobs->emplace(constant.blob().sha256(), data);
}

bool IsTextForm(std::string_view bytes) { return IsUtf16(bytes) || LooksLikeText(bytes); }

absl::Status ReadGraphMessage(std::string_view bytes, ReadCost& cost, neutron::v1::Graph& graph,
                              Blobs* blobs) {
  if (!IsTextForm(bytes)) return ReadBinaryGraph(bytes, cost, graph, blobs);
  NFORGE_RETURN_IF_ERROR(cost.Add(ParseCostOfText(bytes)));
  return ParseText(DecodeText(bytes), graph);
}

absl::Status ReadBinaryGraph(std::string_view bytes, ReadCost& cost, neutron::v1::Graph& graph,
                             Blobs* blobs) {
  // The estimate takes a pass of its own.
  if (cost.limit != UINT64_MAX)
    NFORGE_RETURN_IF_ERROR(cost.Add(ParseCost(bytes, *neutron::v1::Graph::descriptor())));
  if ((blobs != nullptr && ParseInPlace(bytes, graph, *blobs)) || graph.ParseFromString(bytes))
    return absl::OkStatus();
  if (graph.nodes_size() < 2) {
    return absl::InvalidArgumentError(
        "not a neutron.v1.Graph or a .pt2 archive, or a truncated one");
  }
  // The last node is the one that the parser stopped in.
  return absl::InvalidArgumentError(
      absl::StrCat("the graph is truncated or damaged after node ",
                   Quoted(graph.nodes(graph.nodes_size() - 2).name())));
}

}  // namespace nforge::core
