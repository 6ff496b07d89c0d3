#include "core/import/graph_file.h"

#include <algorithm>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "core/import/foreign_files.h"
#include "core/import/limits.h"
#include "core/pt2/read_pt2.h"
#include "google/protobuf/arena.h"
#include "google/protobuf/io/tokenizer.h"
#include "google/protobuf/json/json.h"
#include "google/protobuf/text_format.h"

namespace nforge {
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

absl::Status ParseMessage(std::string_view bytes, neutron::v1::Graph& graph) {
  if (IsTextForm(bytes)) return ParseText(DecodeText(bytes), graph);
  if (graph.ParseFromString(bytes)) return absl::OkStatus();
  if (graph.nodes_size() < 2) {
    return absl::InvalidArgumentError(
        "not a neutron.v1.Graph or a .pt2 archive, or a truncated one");
  }
  // The last node is the one that the parser stopped in.
  return absl::InvalidArgumentError(
      absl::StrCat("the graph is truncated or damaged after node ",
                   Quoted(graph.nodes(graph.nodes_size() - 2).name())));
}

absl::Status Parse(std::string_view bytes, neutron::v1::Graph& graph) {
  if (pt2::IsZip(bytes)) return pt2::ReadPt2(bytes, graph);
  absl::Status status = ParseMessage(bytes, graph);
  // A foreign file may well parse, as a message with unknown fields only.
  if (!status.ok() || graph.outputs().empty()) NFORGE_RETURN_IF_ERROR(RefuseForeignFile(bytes));
  return status;
}

}  // namespace

bool IsTextForm(std::string_view bytes) { return IsUtf16(bytes) || LooksLikeText(bytes); }

absl::StatusOr<std::shared_ptr<neutron::v1::Graph>> ParseGraphFile(std::string_view bytes) {
  if (bytes.empty()) return absl::InvalidArgumentError("the graph file is empty");
  if (bytes.size() > kMaxGraphFileBytes && !pt2::IsZip(bytes)) {
    return absl::ResourceExhaustedError("the graph file is over the limit of 2 GiB");
  }
  protobuf::ArenaOptions options;
  options.start_block_size = size_t{16} << 10;
  options.max_block_size = size_t{1} << 20;
  auto arena = std::make_shared<protobuf::Arena>(options);
  auto* graph = protobuf::Arena::Create<neutron::v1::Graph>(arena.get());
  NFORGE_RETURN_IF_ERROR(Parse(bytes, *graph));
  return std::shared_ptr<neutron::v1::Graph>(std::move(arena), graph);
}

}  // namespace nforge
