#ifndef NFORGE_CORE_BUILTINS_FLOAT_SKETCH_H_
#define NFORGE_CORE_BUILTINS_FLOAT_SKETCH_H_

#include <utility>
#include <vector>

#include "core/builtins/subgraph_builder.h"
#include "core/ir/program.h"

namespace nforge::core::builtins {

// Writes a sketch's operators in float. Its images are NCHW, so each operator on them sits between
// transposes. Those of neighbours cancel.
class SketchWriter {
 public:
  // `tensors` has the builder's tensor for the first of the sketch's, or -1.
  SketchWriter(const ir::Program& sketch, SubgraphBuilder& builder, std::vector<int> tensors)
      : sketch_(sketch), b_(builder), tensors_(std::move(tensors)) {
    tensors_.resize(sketch.tensors.size(), -1);
  }

  // Refuses functions and composites.
  void Add(const ir::Op& op) {
    Set(op.output, NeedsChannelsLast(op.kind) ? WriteOnImage(op) : Write(op));
  }
  void Set(ir::TensorId id, int tensor) { tensors_[id] = tensor; }
  int Tensor(ir::TensorId id);
  // In whatever shape it was set with.
  int AsSet(ir::TensorId id) { return tensors_[id] >= 0 ? tensors_[id] : Tensor(id); }

 private:
  OptionsTable OptionsOf(ir::Op op, const Shape& in, const Shape& out);
  int AddBuiltin(const ir::Op& op, std::vector<int> inputs, int data, const Shape& out);
  int Bias(const ir::Op& op);
  int WriteOnImage(const ir::Op& op);
  int WritePad(const ir::Op& op, int x);
  int Write(const ir::Op& op);

  const ir::Program& sketch_;
  SubgraphBuilder& b_;
  std::vector<int> tensors_;
};

}  // namespace nforge::core::builtins

#endif  // NFORGE_CORE_BUILTINS_FLOAT_SKETCH_H_
