#include "core/backend/whole_model/channel_axes.h"

#include "core/ops/transpose.h"

namespace nforge::core::whole {
namespace {

// A bit for each axis of a tensor that holds channels, or a part of them.
using ChannelAxes = uint32_t;

// The axes of `to` that overlap in memory with the marked ones of `from`.
ChannelAxes AfterReshape(ChannelAxes axes, const Shape& from, const Shape& to) {
  ChannelAxes result = 0;
  for (int old = 0; old < Rank(from); ++old) {
    if ((axes >> old & 1) == 0) continue;
    for (int axis = 0; axis < Rank(to); ++axis) {
      const int64_t start = std::max(Product(from, 0, old), Product(to, 0, axis)),
                    end = std::min(Product(from, 0, old + 1), Product(to, 0, axis + 1));
      if (start < end) result |= 1U << axis;
    }
  }
  return result;
}

ChannelAxes AfterTranspose(ChannelAxes axes, const Permutation& order) {
  ChannelAxes result = 0;
  for (int axis = 0; axis < Rank(order); ++axis) result |= (axes >> order[axis] & 1) << axis;
  return result;
}

// Carries the channels across a call, from an operand to the result or back.
ChannelAxes Across(const VerifiedGraph& graph, NodeId call, NodeId operand, ChannelAxes axes,
                   bool is_forward) {
  const Shape &in = graph[operand].type().shape, &out = graph[call].type().shape;
  if (!graph.Is(call, Role::kView)) return Rank(in) == Rank(out) ? axes : 0;
  if (IsTransposition(graph.call(call))) {
    const Permutation order = PermutationOf(graph.call(call));
    return AfterTranspose(axes, is_forward ? order : Inverse(order));
  }
  if (in == out) return axes;
  return is_forward ? AfterReshape(axes, in, out) : AfterReshape(axes, out, in);
}

}  // namespace

std::vector<bool> FindChannelsFirstImages(const VerifiedGraph& graph) {
  const auto varies = [&graph](NodeId id) {
    return !graph[id].is_static && !graph[id].results.empty();
  };
  std::vector<ChannelAxes> axes(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (varies(id) && graph.Is(id, Role::kImage) && Rank(graph[id].type().shape) == 4)
      axes[id] = 1U << 1;
  }
  const auto spread = [&](NodeId call, bool is_forward) {
    if (!varies(call)) return;
    for (const NodeId operand : graph.operands[call]) {
      const NodeId from = is_forward ? operand : call, to = is_forward ? call : operand;
      if (varies(operand) && axes[to] == 0)
        axes[to] = Across(graph, call, operand, axes[from], is_forward);
    }
  };
  // The operands of the images' own operators come first. What is added to an image, and then what
  // is computed from that, take a sweep more each.
  for (int sweep = 0; sweep < 2; ++sweep) {
    for (NodeId id = graph.size() - 1; id >= 0; --id) spread(id, /*is_forward=*/false);
    for (NodeId id = 0; id < graph.size(); ++id) spread(id, /*is_forward=*/true);
  }
  std::vector<bool> is_image(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id)
    is_image[id] = (axes[id] & 2) != 0 && Rank(graph[id].type().shape) == 4;
  return is_image;
}

}  // namespace nforge::core::whole
