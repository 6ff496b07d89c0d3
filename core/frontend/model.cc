#include "core/frontend/model.h"

#include "absl/strings/str_cat.h"
#include "core/base/shape.h"
#include "core/base/status_macros.h"
#include "core/frontend/foreign_files.h"
#include "core/frontend/proto/graph_file.h"
#include "core/frontend/torch/read_pt2.h"
#include "core/graph/limits.h"

namespace nforge::core {
namespace {

namespace v1 = neutron::v1;

// A kind of file that is translated into a graph.
struct Format {
  bool (*recognizes)(std::string_view file);
  absl::Status (*translate)(std::string_view file, ReadCost& cost, v1::Graph& graph, Blobs* blobs);
  uint64_t max_bytes;
};

absl::Status ReadMessageOrRefuse(std::string_view file, ReadCost& cost, v1::Graph& graph,
                                 Blobs* blobs) {
  absl::Status status = ReadGraphMessage(file, cost, graph, blobs);
  // A foreign file may well parse, as a message with unknown fields only.
  if (!status.ok() || graph.outputs().empty()) NFORGE_RETURN_IF_ERROR(RefuseForeignFile(file));
  return status;
}

constexpr Format kFormats[] = {
    {pt2::IsZip, pt2::ReadPt2, kMaxArchiveBytes},
    // It has no signature, so it comes last.
    {[](std::string_view) { return true; }, ReadMessageOrRefuse, kMaxGraphFileBytes},
};
constexpr Format kBinaryGraph = {nullptr, ReadBinaryGraph, kMaxGraphFileBytes};

const Format& FormatOf(std::string_view file) {
  return *std::ranges::find_if(kFormats,
                               [file](const Format& format) { return format.recognizes(file); });
}

absl::StatusOr<std::shared_ptr<v1::Graph>> Translate(std::string_view file, FileForm form,
                                                     ReadCost& cost, Blobs& blobs) {
  if (file.empty() && form == FileForm::kAny)
    return absl::InvalidArgumentError("the graph file is empty");
  const Format& format = form == FileForm::kAny ? FormatOf(file) : kBinaryGraph;
  if (file.size() > format.max_bytes)
    return absl::ResourceExhaustedError(absl::StrCat("the graph file is over the limit of ",
                                                     CeilDiv(format.max_bytes, 1 << 30), " GiB"));
  google::protobuf::ArenaOptions options;
  options.start_block_size = size_t{16} << 10;
  options.max_block_size = size_t{1} << 20;
  auto arena = std::make_shared<google::protobuf::Arena>(options);
  auto* graph = google::protobuf::Arena::Create<v1::Graph>(arena.get());
  // A blob needs its digest at once. A small model's can be computed beside the compile.
  NFORGE_RETURN_IF_ERROR(
      format.translate(file, cost, *graph, file.size() >= kLargeFileBytes ? &blobs : nullptr));
  return std::shared_ptr<v1::Graph>(std::move(arena), graph);
}

}  // namespace

int64_t SizeOf(const Model& model) {
  constexpr size_t kNodeBytes = 256;
  size_t bytes = model.file.size();
  for (const auto& [digest, blob] : model.blobs) bytes += blob.size();
  for (int i = 0; model.graph && i < model.graph->nodes_size(); ++i)
    bytes += kNodeBytes + model.graph->nodes(i).constant().data().size();
  return static_cast<int64_t>(bytes);
}

absl::StatusOr<std::shared_ptr<v1::Graph>> ParseGraphFile(std::string_view bytes, Blobs& blobs) {
  ReadCost unlimited;
  return Translate(bytes, FileForm::kAny, unlimited, blobs);
}

absl::StatusOr<Model> ReadModel(const SharedBytes& file) {
  ReadCost unlimited;
  return ReadModel(file, FileForm::kAny, unlimited);
}

absl::StatusOr<Model> ReadModel(const SharedBytes& file, FileForm form, ReadCost& cost) {
  if (form == FileForm::kAny && StaysFile(file.view())) return Model{.file = file};
  Model model;
  NFORGE_ASSIGN_OR_RETURN(model.graph, Translate(file.view(), form, cost, model.blobs));
  for (auto& [digest, bytes] : model.blobs)
    bytes = {std::make_shared<std::array<SharedBytes, 2>>(std::array{bytes, file}), bytes.view()};
  return model;
}

bool IsPlainToRead(std::string_view file) {
  return StaysFile(file) || (&FormatOf(file) == &std::end(kFormats)[-1] && !IsTextForm(file));
}

}  // namespace nforge::core
