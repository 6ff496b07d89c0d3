#ifndef NFORGE_CORE_FRONTEND_TORCH_FUNCTIONALIZE_H_
#define NFORGE_CORE_FRONTEND_TORCH_FUNCTIONALIZE_H_

#include "absl/status/statusor.h"
#include "core/graph/graph.h"
#include "neutron/v1/graph.pb.h"

namespace nforge::core {

// The rest of the compiler treats an in-place operator such as relu_ like its plain form. That is
// right unless something else can see the write: a later reader of the same memory, or the next
// run.
bool HasVisibleMutation(const Graph& graph);

// An equivalent graph in which that is right. Later readers get the new value, through scatter
// operators and repeated views where the write went through a view, and writes to constants and
// inputs become state updates. `graph` was imported from `message`.
absl::StatusOr<neutron::v1::Graph> Functionalize(const neutron::v1::Graph& message,
                                                 const Graph& graph);

}  // namespace nforge::core

#endif  // NFORGE_CORE_FRONTEND_TORCH_FUNCTIONALIZE_H_
