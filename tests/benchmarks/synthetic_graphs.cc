#include "tests/benchmarks/synthetic_graphs.h"

#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tests/support/graph_maker.h"

namespace nforge {

std::string SyntheticGraph(Topology topology, int nodes) {
  GraphMaker g;
  std::string x = g.Input(), y = x;
  const auto on_cpu = [&g](const std::string& input) { return g.Quantized(g.RunningSum(input)); };
  std::vector<std::string> branches;
  while (g.size() < nodes) {
    switch (topology) {
      case Topology::kChain:
        x = g.Add(x, g.Quantized(g.Unary("aten.relu.default", g.Convolution(x))));
        break;
      case Topology::kWide:
        branches.push_back(g.Add(x, g.Convolution(x)));
        break;
      case Topology::kInterleaved: {
        const std::string next = g.Add(g.Convolution(x), on_cpu(y));
        y = g.Add(on_cpu(x), y);
        x = next;
        break;
      }
      case Topology::kStretch:
        x = g.Unary("aten.clone.default", g.Unary("aten.relu.default", x));
        break;
      case Topology::kNoOps:
        x = on_cpu(g.Quantized(g.Unary("aten.clone.default", x)));
        break;
    }
  }
  return g.Finish(branches.empty() ? g.Add(g.Quantized(x), y) : g.Concatenate(branches));
}

}  // namespace nforge
