#ifndef NFORGE_CORE_GRAPH_READ_COST_H_
#define NFORGE_CORE_GRAPH_READ_COST_H_

#include <cstdint>

#include "absl/status/status.h"

namespace nforge::core {

// The memory that reading a model takes beyond the file's own.
struct ReadCost {
  // RESOURCE_EXHAUSTED, before the memory is taken, if it would be more.
  uint64_t limit = UINT64_MAX;
  // Set by the reader. After a refusal it is the least that would be needed.
  uint64_t bytes = 0;

  absl::Status Add(uint64_t more) {
    bytes += more;
    return bytes <= limit
               ? absl::OkStatus()
               : absl::ResourceExhaustedError("reading the model would take too much memory");
  }
};

}  // namespace nforge::core

#endif  // NFORGE_CORE_GRAPH_READ_COST_H_
