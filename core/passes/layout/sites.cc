#include "core/passes/layout/sites.h"

#include <algorithm>

namespace nforge::core {

Sites::Sites(const ir::Program& program, bool runtime_converts) : program_(program) {
  for (const ir::Op& op : program.ops)
    fixed_.push_back(FixedFrame(program, op).value_or(Permutation{}));
  for (const std::vector<ir::Port>* ports : {&program.inputs, &program.outputs}) {
    for (const ir::Port& port : *ports) {
      const Shape& shape = program.shape(port.tensor);
      const bool has_choice = runtime_converts && !port.channels_last && Rank(shape) == 4 &&
                              !IsContiguous(shape, ChannelsLast());
      port_tensors_.push_back(port.tensor);
      fixed_.push_back(has_choice ? Permutation{} : PortLayout(program, port));
    }
  }
  Adjacency::Edges edges;
  for (int site = 0; site < size(); ++site)
    ForEachTensor(site, [&](ir::TensorId tensor, bool) { edges.emplace_back(tensor, site); });
  sites_of_ = Adjacency(program.tensors.size(), edges);
  for (const ir::Tensor& tensor : program.tensors) {
    const int64_t elements = NumElements(tensor.shape);
    weights_.push_back(elements == std::ranges::max(tensor.shape) ? 0 : elements);
  }
}

int Sites::FlexibleSiteOf(ir::TensorId tensor) const {
  if (Weight(tensor) == 0) return -1;
  for (const int site : Of(tensor)) {
    if (IsFlexible(site)) return site;
  }
  return -1;
}

Permutation Sites::FrameFor(int site, ir::TensorId tensor, const Permutation& layout) const {
  if (site >= first_port())
    return SameMemoryOrder(program_.shape(tensor), layout, ChannelsLast()) ? ChannelsLast()
                                                                           : IdentityPermutation(4);
  const ir::Op& op = program_.ops[site];
  return tensor == op.output ? FrameForOutput(program_, op, layout)
                             : FrameForInput(program_, op, layout);
}

}  // namespace nforge::core
