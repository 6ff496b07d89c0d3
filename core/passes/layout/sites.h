#ifndef NFORGE_CORE_PASSES_LAYOUT_SITES_H_
#define NFORGE_CORE_PASSES_LAYOUT_SITES_H_

#include <vector>

#include "core/base/adjacency.h"
#include "core/ir/program.h"
#include "core/passes/layout/op_layouts.h"

namespace nforge::core {

// One for each site. An empty frame is one that has not been chosen.
using Frames = std::vector<Permutation>;

// The layout problem. A site is a place where a tensor is read or written, and that has a frame:
// first the operators, then the input ports, then the output ports.
class Sites {
 public:
  // With `runtime_converts`, a contiguous port of rank 4 may be channels-last instead.
  Sites(const ir::Program& program, bool runtime_converts);

  const ir::Program& program() const { return program_; }
  int size() const { return static_cast<int>(fixed_.size()); }
  int first_port() const { return static_cast<int>(program_.ops.size()); }
  int tensor_count() const { return static_cast<int>(program_.tensors.size()); }

  // The frames of the sites that have no choice.
  const Frames& fixed() const { return fixed_; }
  bool IsFlexible(int site) const { return fixed_[site].empty(); }
  std::span<const int> Of(ir::TensorId tensor) const { return sites_of_[tensor]; }
  // A flexible site of a tensor whose layout matters, or -1.
  int FlexibleSiteOf(ir::TensorId tensor) const;
  // What a transpose of it costs: its elements, or 0 if all its layouts are the same.
  int64_t Weight(ir::TensorId tensor) const { return weights_[tensor]; }
  // The site's frame that comes nearest to having the tensor in that layout.
  Permutation FrameFor(int site, ir::TensorId tensor, const Permutation& layout) const;

  // Calls visit(tensor, is_result). Constants are left out: they are laid out at compile time.
  template <typename Visit>
  void ForEachTensor(int site, Visit visit) const {
    if (site >= first_port()) return visit(port_tensors_[site - first_port()], false);
    const ir::Op& op = program_.ops[site];
    for (const ir::TensorId input : op.inputs) {
      if (program_.constant(input) == nullptr) visit(input, false);
    }
    visit(op.output, true);
  }

  // Calls visit(tensor, layout) as they are when the site has that frame.
  template <typename Visit>
  void ForEachLayout(int site, const Permutation& frame, Visit visit) const {
    ForEachTensor(site, [&](ir::TensorId tensor, bool is_result) {
      visit(tensor, is_result ? OutputLayout(program_, program_.ops[site], frame) : frame);
    });
  }

 private:
  const ir::Program& program_;
  std::vector<ir::TensorId> port_tensors_;
  Frames fixed_;
  Adjacency sites_of_;
  std::vector<int64_t> weights_;
};

}  // namespace nforge::core

#endif  // NFORGE_CORE_PASSES_LAYOUT_SITES_H_
