#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/passes/partition/partition.h"

namespace nforge::core {

std::string ToText(const Partitioning& partitioning, const std::vector<Cluster>& clusters) {
  const auto list = [](const std::vector<NodeId>& nodes) {
    return absl::StrCat(nodes.empty() ? "(" : "(%", absl::StrJoin(nodes, " %"), ")");
  };
  std::string text;
  for (size_t index = 0; index < partitioning.partitions.size(); ++index) {
    const Partition& partition = partitioning.partitions[index];
    absl::StrAppend(&text, "partition ", index, ": inputs ", list(partition.inputs), ", outputs ",
                    list(partition.outputs), ", clusters");
    for (const int cluster : partition.clusters)
      absl::StrAppend(&text, " ", list(clusters[cluster].nodes));
    text += "\n";
  }
  return text;
}

}  // namespace nforge::core
