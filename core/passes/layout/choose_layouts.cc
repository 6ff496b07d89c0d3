#include "core/passes/layout/choose_layouts.h"

#include <algorithm>
#include <queue>
#include <tuple>

#include "core/base/adjacency.h"
#include "core/base/disjoint_sets.h"
#include "core/passes/layout/op_layouts.h"

namespace nforge::core {
namespace {

using ir::TensorId;

// An empty frame is one that has not been chosen.
using Frames = std::vector<Permutation>;

// Operators and ports are both "sites": the operators first, then the inputs, then the outputs.
class LayoutProblem {
 public:
  LayoutProblem(ir::Program& program, bool runtime_converts)
      : program_(program), op_count_(static_cast<int>(program.ops.size())) {
    for (const ir::Op& op : program.ops)
      fixed_.push_back(FixedFrame(program, op).value_or(Permutation{}));
    for (std::vector<ir::Port>* ports : {&program.inputs, &program.outputs}) {
      for (ir::Port& port : *ports) {
        const Shape& shape = program.shape(port.tensor);
        const bool has_choice = runtime_converts && !port.channels_last && Rank(shape) == 4 &&
                                !IsContiguous(shape, ChannelsLast());
        ports_.push_back(&port);
        fixed_.push_back(has_choice ? Permutation{} : PortLayout(program, port));
      }
    }
    Adjacency::Edges edges;
    for (int site = 0; site < site_count(); ++site) {
      ForEachTensor(site, [&](TensorId tensor, bool) { edges.emplace_back(tensor, site); });
    }
    sites_of_ = Adjacency(program.tensors.size(), edges);
    for (const ir::Tensor& tensor : program.tensors) {
      const int64_t elements = NumElements(tensor.shape);
      weights_.push_back(elements == std::ranges::max(tensor.shape) ? 0 : elements);
    }
  }

  Frames Solve() {
    Frames best = Flood({false, true});
    Count(best);
    if (std::ranges::any_of(fixed_, &Permutation::empty) && HasAvoidableCost()) {
      for (const FloodOrder order : {FloodOrder{false, false}, {true, true}, {true, false}})
        KeepBetterRegions(Flood(order), best);
      Count(best);
      for (int sweep = 0; sweep < 4 && Improve(best); ++sweep) {
      }
    }
    for (int site = op_count_; site < site_count(); ++site) {
      if (fixed_[site].empty())
        ports_[site - op_count_]->channels_last = best[site] == ChannelsLast();
    }
    best.resize(op_count_);
    return best;
  }

 private:
  struct FloodOrder {
    // The preferred kind of layout spreads as far as it can before the other one starts.
    bool kind_before_size;
    bool prefer_permuted;
  };

  // A layout in which a tensor is read or written, and by how many sites.
  struct Use {
    Permutation layout;
    int count;
  };

  int site_count() const { return static_cast<int>(fixed_.size()); }

  // Constants are left out: they are laid out at compile time.
  template <typename Visit>
  void ForEachTensor(int site, Visit visit) const {
    if (site >= op_count_) return visit(ports_[site - op_count_]->tensor, false);
    const ir::Op& op = program_.ops[site];
    for (const TensorId input : op.inputs) {
      if (program_.constant(input) == nullptr) visit(input, false);
    }
    visit(op.output, true);
  }

  template <typename Visit>
  void ForEachLayout(int site, const Permutation& frame, Visit visit) const {
    ForEachTensor(site, [&](TensorId tensor, bool is_output) {
      visit(tensor, is_output ? OutputLayout(program_, program_.ops[site], frame) : frame);
    });
  }

  Permutation FrameFor(int site, TensorId tensor, const Permutation& layout) const {
    if (site >= op_count_) {
      return SameMemoryOrder(program_.shape(tensor), layout, ChannelsLast())
                 ? ChannelsLast()
                 : IdentityPermutation(4);
    }
    const ir::Op& op = program_.ops[site];
    return tensor == op.output ? FrameForOutput(program_, op, layout)
                               : FrameForInput(program_, op, layout);
  }

  Frames Flood(FloodOrder order) const {
    Frames frames = fixed_;
    std::vector<std::pair<TensorId, Permutation>> offers;
    // Ports with a choice come last, since what the runtime converts is not counted.
    std::priority_queue<std::tuple<bool, int64_t, int64_t, int>> queue;
    std::vector<bool> flooded(program_.tensors.size());
    for (TensorId tensor = 0; tensor < sites_of_.size(); ++tensor) {
      flooded[tensor] = std::ranges::none_of(sites_of_[tensor],
                                             [this](int site) { return fixed_[site].empty(); });
    }
    const auto offer = [&](int site) {
      ForEachLayout(site, frames[site], [&](TensorId tensor, const Permutation& layout) {
        if (flooded[tensor]) return;
        const int64_t weight = weights_[tensor];
        const int64_t preferred =
            IsContiguous(program_.shape(tensor), layout) != order.prefer_permuted ? 1 : 0;
        queue.emplace(weight > 0, order.kind_before_size ? preferred : weight,
                      order.kind_before_size ? weight : preferred,
                      -static_cast<int>(offers.size()));
        offers.emplace_back(tensor, layout);
      });
    };
    for (int site = 0; site < site_count(); ++site) {
      if (!frames[site].empty()) offer(site);
    }
    for (int next_port = op_count_;; offer(next_port)) {
      while (!queue.empty()) {
        const auto [tensor, layout] = offers[-std::get<3>(queue.top())];
        queue.pop();
        if (flooded[tensor]) continue;
        flooded[tensor] = true;
        for (const int site : sites_of_[tensor]) {
          if (!frames[site].empty()) continue;
          frames[site] = FrameFor(site, tensor, layout);
          offer(site);
        }
      }
      while (next_port < site_count() && !frames[next_port].empty()) ++next_port;
      if (next_port == site_count()) return frames;
      frames[next_port] = IdentityPermutation(4);
    }
  }

  // Adds or removes a site's layouts, and returns by how much that changes the cost.
  int64_t Tally(int site, const Permutation& frame, int change) {
    int64_t cost = 0;
    ForEachLayout(site, frame, [&](TensorId tensor, const Permutation& layout) {
      if (weights_[tensor] == 0) return;
      auto& uses = uses_[tensor];
      const auto use = std::ranges::find_if(uses, [&](const Use& other) {
        return SameMemoryOrder(program_.shape(tensor), other.layout, layout);
      });
      if (use == uses.end()) {
        uses.push_back({layout, change});
        cost += weights_[tensor];
      } else if (use->count += change; use->count == 0) {
        uses.erase(use);
        cost -= weights_[tensor];
      }
    });
    return cost;
  }

  void Count(const Frames& frames) {
    uses_.assign(program_.tensors.size(), {});
    for (int site = 0; site < site_count(); ++site) Tally(site, frames[site], 1);
  }

  bool HasAvoidableCost() const {
    for (TensorId tensor = 0; tensor < sites_of_.size(); ++tensor) {
      if (uses_[tensor].size() > 1 && FlexibleSite(tensor) >= 0) return true;
    }
    return false;
  }

  int FlexibleSite(TensorId tensor) const {
    const std::span<const int> sites = sites_of_[tensor];
    const auto found =
        std::ranges::find_if(sites, [this](int site) { return fixed_[site].empty(); });
    return found == sites.end() || weights_[tensor] == 0 ? -1 : *found;
  }

  // Regions share no tensor that costs anything, so each can take its frames from another solution.
  void KeepBetterRegions(const Frames& candidate, Frames& best) {
    DisjointSets regions(site_count());
    std::vector<int> site_of(program_.tensors.size());
    for (TensorId tensor = 0; tensor < sites_of_.size(); ++tensor) {
      site_of[tensor] = FlexibleSite(tensor);
      for (const int site : sites_of_[tensor]) {
        if (site_of[tensor] >= 0 && fixed_[site].empty()) regions.Join(site, site_of[tensor]);
      }
    }
    std::vector<int64_t> saving(site_count());
    for (const int sign : {1, -1}) {
      Count(sign > 0 ? best : candidate);
      for (TensorId tensor = 0; tensor < sites_of_.size(); ++tensor) {
        if (site_of[tensor] >= 0)
          saving[regions.Find(site_of[tensor])] +=
              sign * weights_[tensor] * std::ssize(uses_[tensor]);
      }
    }
    for (int site = 0; site < site_count(); ++site) {
      if (saving[regions.Find(site)] > 0) best[site] = candidate[site];
    }
  }

  // Lets each site try the layouts that its tensors already have.
  bool Improve(Frames& frames) {
    constexpr size_t kMaxCandidates = 8;
    bool improved = false;
    for (int site = 0; site < site_count(); ++site) {
      if (!fixed_[site].empty()) continue;
      int64_t least = -Tally(site, frames[site], -1);
      absl::InlinedVector<Permutation, 4> candidates;
      ForEachTensor(site, [&](TensorId tensor, bool) {
        for (const Use& use : uses_[tensor]) {
          Permutation frame = FrameFor(site, tensor, use.layout);
          if (frame != frames[site] && candidates.size() < kMaxCandidates &&
              std::ranges::count(candidates, frame) == 0)
            candidates.push_back(std::move(frame));
        }
      });
      for (const Permutation& frame : candidates) {
        const int64_t cost = Tally(site, frame, 1);
        Tally(site, frame, -1);
        if (cost >= least) continue;
        least = cost;
        frames[site] = frame;
        improved = true;
      }
      Tally(site, frames[site], 1);
    }
    return improved;
  }

  ir::Program& program_;
  const int op_count_;
  std::vector<ir::Port*> ports_;
  Frames fixed_;
  Adjacency sites_of_;
  // A tensor's elements, or 0 if all its layouts are the same.
  std::vector<int64_t> weights_;
  std::vector<absl::InlinedVector<Use, 1>> uses_;
};

}  // namespace

void ChooseLayouts(ir::Program& program, bool runtime_converts) {
  Frames frames = LayoutProblem(program, runtime_converts).Solve();
  for (size_t i = 0; i < frames.size(); ++i) program.ops[i].frame = std::move(frames[i]);
  program.phase = ir::Phase::kFramed;
}

Permutation PortLayout(const ir::Program& program, const ir::Port& port) {
  return port.channels_last ? ChannelsLast()
                            : IdentityPermutation(Rank(program.shape(port.tensor)));
}

}  // namespace nforge::core
