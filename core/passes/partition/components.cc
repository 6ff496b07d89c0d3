#include "core/passes/partition/components.h"

#include <algorithm>

namespace nforge::core {

Components FindStronglyConnected(const Adjacency& predecessors) {
  struct Frame {
    int vertex;
    int order;  // Its place on `open`, which serves as Tarjan's index.
    size_t next = 0;
  };
  Components result = {std::vector<int>(predecessors.size(), -1)};
  std::vector<int> low(predecessors.size(), -1), open;
  std::vector<Frame> path;
  const auto enter = [&](int vertex) {
    low[vertex] = static_cast<int>(open.size());
    path.push_back({vertex, low[vertex]});
    open.push_back(vertex);
  };
  for (int root = 0; root < predecessors.size(); ++root) {
    if (low[root] < 0) enter(root);
    while (!path.empty()) {
      Frame& frame = path.back();
      const std::span<const int> edges = predecessors[frame.vertex];
      if (frame.next < edges.size()) {
        const int other = edges[frame.next];
        if (low[other] < 0) {
          enter(other);  // This edge is looked at again on return.
          continue;
        }
        if (result.of_vertex[other] < 0)
          low[frame.vertex] = std::min(low[frame.vertex], low[other]);
        ++frame.next;
        continue;
      }
      if (low[frame.vertex] == frame.order) {
        for (const int member : std::span(open).subspan(frame.order))
          result.of_vertex[member] = result.count;
        open.resize(frame.order);
        ++result.count;
      }
      path.pop_back();
    }
  }
  return result;
}

}  // namespace nforge::core
