#ifndef NFORGE_CORE_VALIDATE_RUNNABLE_H_
#define NFORGE_CORE_VALIDATE_RUNNABLE_H_

#include <string>
#include <utility>
#include <vector>

#include "core/base/permutation.h"
#include "core/litert/document.h"
#include "neutron/v1/quantized.pb.h"

namespace nforge::core {

// A model in the form that the evaluator runs, with what ties it to the graph that it was made of.
struct Runnable {
  // A tensor that holds the value of one of the graph's nodes.
  struct Layer {
    std::string node;
    int tensor = -1;
    // The node's axes from the outermost in memory to the innermost. Empty if they are in order.
    Permutation order;
    // The node's own shape, and the name to report. Only a source needs them.
    Shape shape;
    std::string shown_name;
    // For a reference whose node the deployed model holds in another shape, divided, and cut off.
    const neutron::v1::Twin* twin = nullptr;
  };

  litert::Document document;
  std::vector<Layer> layers;
  // The positions of inputs, and of the outputs that are fed back to them.
  std::vector<std::pair<int, int>> passed_states;
  // Whether each input or output has the graph's axis 1 last. Missing entries are false.
  std::vector<bool> inputs_channels_last, outputs_channels_last;
};

}  // namespace nforge::core

#endif  // NFORGE_CORE_VALIDATE_RUNNABLE_H_
