#include "core/import/model.h"

#include "absl/strings/str_cat.h"
#include "core/base/sha256.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "core/import/graph_file.h"
#include "core/import/limits.h"

namespace nforge {

absl::StatusOr<Model> ReadModel(const SharedBytes& file) {
  if (IsLiteRt(file.view())) return Model{.litert = file};
  NFORGE_ASSIGN_OR_RETURN(auto graph, ParseGraphFile(file.view()));
  return Model{.graph = std::move(graph)};
}

absl::StatusOr<uint64_t> CheckGraphSize(const neutron::v1::Graph& graph) {
  if (graph.nodes_size() > kMaxNodes) {
    return absl::InvalidArgumentError(
        absl::StrCat("the graph has ", graph.nodes_size(), " nodes; the limit is ", kMaxNodes));
  }
  uint64_t total = 0;
  for (const neutron::v1::Node& node : graph.nodes()) {
    const neutron::v1::Constant& constant = node.constant();
    if (constant.has_blob() &&
        (constant.blob().sha256().size() != kSha256Bytes || !constant.data().empty())) {
      return absl::InvalidArgumentError(
          absl::StrCat("node ", Quoted(node.name()),
                       ": a blob must have a digest of 32 bytes, and no data beside it"));
    }
    const uint64_t size = constant.has_blob() ? constant.blob().size() : constant.data().size();
    if (size > kMaxWeightBytes - total) {
      return absl::InvalidArgumentError(absl::StrCat("node ", Quoted(node.name()),
                                                     ": the constants are over the limit of ",
                                                     FormatBytes(kMaxWeightBytes)));
    }
    total += size;
  }
  return total;
}

}  // namespace nforge
