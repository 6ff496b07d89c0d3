#ifndef NFORGE_HOST_REPORT_OUTLINE_H_
#define NFORGE_HOST_REPORT_OUTLINE_H_

#include <string>
#include <vector>

#include "core/driver/result.h"
#include "core/frontend/model.h"

namespace nforge {

// A box in the picture of a graph.
struct OutlineNode {
  static constexpr int kCpu = -1;
  static constexpr int kInput = -2;

  std::string name;
  std::string op;
  // A partition's index, or one of the two above.
  int place = kCpu;
  std::vector<int64_t> shape;
  neutron::v1::Origin origin;
  // Indices of earlier nodes.
  std::vector<int> sources;
  // Other names that the CPU's steps have for its result, when they convert that.
  std::vector<std::string> aliases;
};

// The inputs and the computing nodes. Constants are left out, and edges pass through quantization.
// Of a whole model that went through the converter, it is the converted model that is drawn.
std::vector<OutlineNode> Outline(const core::Model& model, const CompileResult& result);

}  // namespace nforge

#endif  // NFORGE_HOST_REPORT_OUTLINE_H_
