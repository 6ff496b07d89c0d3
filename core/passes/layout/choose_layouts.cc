#include "core/passes/layout/choose_layouts.h"

#include <algorithm>

#include "core/base/disjoint_sets.h"
#include "core/passes/layout/flood.h"

namespace nforge::core {
namespace {

using ir::TensorId;

// The distinct layouts in which each tensor is read or written. Each costs the tensor's weight.
class LayoutUses {
 public:
  struct Use {
    Permutation layout;
    int sites;
  };

  LayoutUses(const Sites& sites, const Frames& frames)
      : sites_(sites), uses_(sites.tensor_count()) {
    for (int site = 0; site < sites.size(); ++site) Add(site, frames[site]);
  }

  std::span<const Use> Of(TensorId tensor) const { return uses_[tensor]; }
  int64_t CostOf(TensorId tensor) const {
    return sites_.Weight(tensor) * std::ssize(uses_[tensor]);
  }

  // They return by how much the cost rises, and falls.
  int64_t Add(int site, const Permutation& frame) { return Change(site, frame, 1); }
  int64_t Remove(int site, const Permutation& frame) { return -Change(site, frame, -1); }

 private:
  int64_t Change(int site, const Permutation& frame, int change) {
    int64_t cost = 0;
    sites_.ForEachLayout(site, frame, [&](TensorId tensor, const Permutation& layout) {
      if (sites_.Weight(tensor) == 0) return;
      auto& uses = uses_[tensor];
      const auto use = std::ranges::find_if(uses, [&](const Use& other) {
        return SameMemoryOrder(sites_.program().shape(tensor), other.layout, layout);
      });
      if (use == uses.end()) {
        uses.push_back({layout, change});
        cost += sites_.Weight(tensor);
      } else if (use->sites += change; use->sites == 0) {
        uses.erase(use);
        cost -= sites_.Weight(tensor);
      }
    });
    return cost;
  }

  const Sites& sites_;
  std::vector<absl::InlinedVector<Use, 1>> uses_;
};

bool HasAvoidableCost(const Sites& sites, const Frames& frames) {
  const LayoutUses uses(sites, frames);
  for (TensorId tensor = 0; tensor < sites.tensor_count(); ++tensor) {
    if (uses.Of(tensor).size() > 1 && sites.FlexibleSiteOf(tensor) >= 0) return true;
  }
  return false;
}

// A region is a set of flexible sites that shares no tensor of any weight with another.
DisjointSets FindRegions(const Sites& sites) {
  DisjointSets regions(sites.size());
  for (TensorId tensor = 0; tensor < sites.tensor_count(); ++tensor) {
    const int first = sites.FlexibleSiteOf(tensor);
    for (const int site : sites.Of(tensor)) {
      if (first >= 0 && sites.IsFlexible(site)) regions.Join(site, first);
    }
  }
  return regions;
}

// Each region takes its frames from whichever solution is cheaper for it.
void KeepBetterRegions(const Sites& sites, DisjointSets& regions, const Frames& candidate,
                       Frames& best) {
  const LayoutUses now(sites, best), then(sites, candidate);
  std::vector<int64_t> saving(sites.size());
  for (TensorId tensor = 0; tensor < sites.tensor_count(); ++tensor) {
    if (const int site = sites.FlexibleSiteOf(tensor); site >= 0)
      saving[regions.Find(site)] += now.CostOf(tensor) - then.CostOf(tensor);
  }
  for (int site = 0; site < sites.size(); ++site) {
    if (saving[regions.Find(site)] > 0) best[site] = candidate[site];
  }
}

// The other frames that would suit a layout which one of the site's tensors has already.
absl::InlinedVector<Permutation, 4> Alternatives(const Sites& sites, const LayoutUses& uses,
                                                 int site, const Permutation& current) {
  constexpr size_t kMost = 8;
  absl::InlinedVector<Permutation, 4> frames;
  sites.ForEachTensor(site, [&](TensorId tensor, bool) {
    for (const LayoutUses::Use& use : uses.Of(tensor)) {
      Permutation frame = sites.FrameFor(site, tensor, use.layout);
      if (frame != current && frames.size() < kMost && std::ranges::count(frames, frame) == 0)
        frames.push_back(std::move(frame));
    }
  });
  return frames;
}

// Gives each site in turn its cheapest frame. False if none changed.
bool ImproveSingleSites(const Sites& sites, LayoutUses& uses, Frames& frames) {
  bool improved = false;
  for (int site = 0; site < sites.size(); ++site) {
    if (!sites.IsFlexible(site)) continue;
    int64_t least = uses.Remove(site, frames[site]);
    for (const Permutation& frame : Alternatives(sites, uses, site, frames[site])) {
      const int64_t cost = uses.Add(site, frame);
      uses.Remove(site, frame);
      if (cost >= least) continue;
      least = cost;
      frames[site] = frame;
      improved = true;
    }
    uses.Add(site, frames[site]);
  }
  return improved;
}

Frames Solve(const Sites& sites) {
  Frames best = Flood(sites, {.prefer_permuted = true});
  if (!HasAvoidableCost(sites, best)) return best;
  DisjointSets regions = FindRegions(sites);
  for (const FloodOrder order : {FloodOrder{false, false}, {true, true}, {true, false}})
    KeepBetterRegions(sites, regions, Flood(sites, order), best);
  constexpr int kMaxSweeps = 4;
  LayoutUses uses(sites, best);
  for (int sweep = 0; sweep < kMaxSweeps; ++sweep) {
    if (!ImproveSingleSites(sites, uses, best)) break;
  }
  return best;
}

}  // namespace

void ChooseLayouts(ir::Program& program, bool runtime_converts) {
  const Sites sites(program, runtime_converts);
  Frames frames = Solve(sites);
  int site = 0;
  for (ir::Op& op : program.ops) op.frame = std::move(frames[site++]);
  for (std::vector<ir::Port>* ports : {&program.inputs, &program.outputs}) {
    for (ir::Port& port : *ports) {
      if (sites.IsFlexible(site)) port.channels_last = frames[site] == ChannelsLast();
      ++site;
    }
  }
  program.phase = ir::Phase::kFramed;
}

}  // namespace nforge::core
