#ifndef NFORGE_CORE_FRONTEND_ONNX_CUT_H_
#define NFORGE_CORE_FRONTEND_ONNX_CUT_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "core/frontend/onnx/source_node.h"
#include "neutron/v1/options.pb.h"

namespace nforge::core::onnx {

// The part of a graph that the options ask for.
struct Cut {
  // It throws Refusal. A node's name stands for its outputs.
  Cut(const GraphProto& graph, const neutron::v1::CompileOptions& options);

  std::vector<std::string> starts, outputs;
  // Those that an output depends on, when the starts are given.
  absl::flat_hash_set<std::string_view> needed_tensors;
};

}  // namespace nforge::core::onnx

#endif  // NFORGE_CORE_FRONTEND_ONNX_CUT_H_
