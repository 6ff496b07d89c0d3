#ifndef NFORGE_CORE_FRONTEND_TRANSLATION_TRANSLATION_H_
#define NFORGE_CORE_FRONTEND_TRANSLATION_TRANSLATION_H_

#include <string>
#include <vector>

#include "core/graph/blobs.h"
#include "core/graph/graph.h"
#include "neutron/v1/graph.pb.h"
#include "neutron/v1/report.pb.h"

namespace nforge::core {

// A .tflite or ONNX model as a graph, with what is needed to speak of it in the source's terms.
struct Translation {
  struct Source {
    // Of the operator for a node that computes, and of the tensor for any other.
    std::string name;
    // Such as "CONV_2D" or "Conv". The tensors of the source have one too.
    std::string op;
    // The operator's position in the source, or -1.
    int position = -1;
    NodeId leader = kNoNode;
    bool is_verbatim = false;
  };

  // Its own names of nodes mean nothing.
  neutron::v1::Graph graph;
  // Its large constants, which mostly point into the source. Their digests are only numbers.
  Blobs blobs;
  // One for each node.
  std::vector<Source> sources;
  std::vector<std::string> output_names;
  std::vector<neutron::v1::Warning> warnings;

  // Gives the nodes of the imported `graph` their sources.
  void Label(Graph& imported) const {
    for (NodeId id = 0; id < imported.size(); ++id) {
      Node& node = imported.nodes[id];
      node.name = sources[id].name;
      node.source_op = sources[id].op;
      node.leader = sources[id].leader;
      node.is_verbatim = sources[id].is_verbatim;
    }
  }
};

}  // namespace nforge::core

#endif  // NFORGE_CORE_FRONTEND_TRANSLATION_TRANSLATION_H_
