#ifndef NFORGE_CORE_IMPORT_MODEL_H_
#define NFORGE_CORE_IMPORT_MODEL_H_

#include <memory>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "core/base/shared_bytes.h"
#include "neutron/v1/graph.pb.h"

namespace nforge {

// By raw SHA-256.
using Blobs = absl::flat_hash_map<std::string, SharedBytes>;

// What is compiled: a graph with the blobs that its constants name, or else a .tflite file.
struct Model {
  std::shared_ptr<const neutron::v1::Graph> graph;
  Blobs blobs;
  SharedBytes litert;
};

inline bool IsLiteRt(std::string_view file) {
  return file.size() >= 8 && file.substr(4, 4) == "TFL3";
}

// Tells the forms apart by content.
absl::StatusOr<Model> ReadModel(const SharedBytes& file);

// The limits that can be checked before a graph's blobs are fetched. Returns the constants' bytes.
absl::StatusOr<uint64_t> CheckGraphSize(const neutron::v1::Graph& graph);

}  // namespace nforge

#endif  // NFORGE_CORE_IMPORT_MODEL_H_
