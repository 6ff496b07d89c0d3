#ifndef NFORGE_CORE_GRAPH_BLOBS_H_
#define NFORGE_CORE_GRAPH_BLOBS_H_

#include <string>

#include "absl/container/flat_hash_map.h"
#include "core/base/shared_bytes.h"

namespace nforge::core {

// The data of constants that a graph names by their digest, by raw SHA-256.
using Blobs = absl::flat_hash_map<std::string, SharedBytes>;

}  // namespace nforge::core

#endif  // NFORGE_CORE_GRAPH_BLOBS_H_
