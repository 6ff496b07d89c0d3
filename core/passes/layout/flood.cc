#include "core/passes/layout/flood.h"

#include <algorithm>
#include <queue>
#include <tuple>

namespace nforge::core {
namespace {

using ir::TensorId;

class Flooder {
 public:
  Flooder(const Sites& sites, FloodOrder order)
      : sites_(sites), order_(order), frames_(sites.fixed()), is_settled_(sites.tensor_count()) {
    for (TensorId tensor = 0; tensor < sites.tensor_count(); ++tensor)
      is_settled_[tensor] = std::ranges::none_of(
          sites.Of(tensor), [&sites](int site) { return sites.IsFlexible(site); });
  }

  Frames Run() && {
    for (int site = 0; site < sites_.size(); ++site) {
      if (!sites_.IsFlexible(site)) OfferLayoutsOf(site);
    }
    Spread();
    // Ports with a choice come last, since what the runtime converts is not counted.
    for (int port = sites_.first_port(); port < sites_.size(); ++port) {
      if (!frames_[port].empty()) continue;
      frames_[port] = IdentityPermutation(4);
      OfferLayoutsOf(port);
      Spread();
    }
    return std::move(frames_);
  }

 private:
  // A layout that a site would like one of its tensors to have.
  struct Offer {
    TensorId tensor;
    Permutation layout;
  };

  // Whether the layout matters at all, the two criteria, and the offer's negated index, so that the
  // earliest of equals wins.
  using Priority = std::tuple<bool, int64_t, int64_t, int>;

  void OfferLayoutsOf(int site) {
    sites_.ForEachLayout(site, frames_[site], [this](TensorId tensor, const Permutation& layout) {
      if (is_settled_[tensor]) return;
      const int64_t weight = sites_.Weight(tensor);
      const int64_t preferred =
          IsContiguous(sites_.program().shape(tensor), layout) != order_.prefer_permuted ? 1 : 0;
      queue_.emplace(weight > 0, order_.kind_before_size ? preferred : weight,
                     order_.kind_before_size ? weight : preferred,
                     -static_cast<int>(offers_.size()));
      offers_.push_back({tensor, layout});
    });
  }

  // The best offer for a tensor decides the frames of all its sites that have none yet.
  void Spread() {
    while (!queue_.empty()) {
      const auto [tensor, layout] = offers_[-std::get<3>(queue_.top())];
      queue_.pop();
      if (is_settled_[tensor]) continue;
      is_settled_[tensor] = true;
      for (const int site : sites_.Of(tensor)) {
        if (!frames_[site].empty()) continue;
        frames_[site] = sites_.FrameFor(site, tensor, layout);
        OfferLayoutsOf(site);
      }
    }
  }

  const Sites& sites_;
  const FloodOrder order_;
  Frames frames_;
  std::vector<bool> is_settled_;
  std::vector<Offer> offers_;
  std::priority_queue<Priority> queue_;
};

}  // namespace

Frames Flood(const Sites& sites, FloodOrder order) { return Flooder(sites, order).Run(); }

}  // namespace nforge::core
