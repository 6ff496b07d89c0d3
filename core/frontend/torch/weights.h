#ifndef NFORGE_CORE_FRONTEND_TORCH_WEIGHTS_H_
#define NFORGE_CORE_FRONTEND_TORCH_WEIGHTS_H_

#include <deque>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/archive/zip_archive.h"
#include "core/frontend/torch/json.h"
#include "core/frontend/torch/values.h"
#include "core/graph/blobs.h"
#include "neutron/v1/graph.pb.h"

namespace nforge::core::pt2 {

// The tensors of an archive, by the names that the model has for them. Only those that are asked
// for are read.
class Weights {
 public:
  // `blobs` is as for SetData.
  Weights(ZipArchive& archive, Blobs* blobs) : archive_(archive), blobs_(blobs) {}

  // Adds the tensors that an index lists. Their files are beside it.
  absl::Status AddIndex(const std::string& path);

  // Makes `node` that constant.
  absl::Status Load(std::string_view name, neutron::v1::Node& node);

  // Sets `overlaps` on the loaded constants that have an element in common. Their nodes must not
  // have moved.
  void MarkOverlaps();

 private:
  struct Entry {
    std::string folder;
    Json json;
    const JsonDocument* index;
  };

  struct Loaded {
    TensorMeta meta;
    neutron::v1::Node* node;
  };

  ZipArchive& archive_;
  Blobs* const blobs_;
  // By file.
  std::map<std::string, std::vector<Loaded>> loaded_;
  std::deque<JsonDocument> indices_;
  absl::flat_hash_map<std::string_view, Entry> entries_;
  // Several tensors may be views of one file.
  absl::flat_hash_map<std::string, SharedBytes> storages_;
};

}  // namespace nforge::core::pt2

#endif  // NFORGE_CORE_FRONTEND_TORCH_WEIGHTS_H_
