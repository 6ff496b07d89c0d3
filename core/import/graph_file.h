#ifndef NFORGE_CORE_IMPORT_GRAPH_FILE_H_
#define NFORGE_CORE_IMPORT_GRAPH_FILE_H_

#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "neutron/v1/graph.pb.h"

namespace nforge {

// Text or JSON, and not binary.
bool IsTextForm(std::string_view bytes);

// Reads a .pt2 archive, or a neutron.v1.Graph in binary, text or JSON form. It tells them apart by
// content.
absl::StatusOr<std::shared_ptr<neutron::v1::Graph>> ParseGraphFile(std::string_view bytes);

}  // namespace nforge

#endif  // NFORGE_CORE_IMPORT_GRAPH_FILE_H_
