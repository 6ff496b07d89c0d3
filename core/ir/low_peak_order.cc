#include "core/ir/low_peak_order.h"

#include <algorithm>
#include <numeric>

#include "core/ir/liveness.h"

namespace nforge::core::ir {
namespace {

// The best order is too hard to find. So this looks at the step with the peak and its neighbours
// only, tries their orders by a beam search, and repeats that at the next peak.
class Reordering {
 public:
  explicit Reordering(const Dataflow& flow)
      : flow_(flow), reads_(flow.steps, flow.reads), order_(flow.steps) {
    std::iota(order_.begin(), order_.end(), 0);
  }

  std::vector<int> Run() && {
    constexpr int kMaxRounds = 16;
    const int64_t given = Measure();
    int64_t peak = given;
    for (int round = 0; round < kMaxRounds && ImproveAround(peak); ++round) peak = Measure();
    return peak < given ? std::move(order_) : std::vector<int>();
  }

 private:
  static constexpr int kWindow = 64;
  static constexpr size_t kBeam = 24;

  // Some of the window's steps have run.
  struct State {
    int64_t peak = 0;
    int64_t alive = 0;
    uint64_t done = 0;
    std::vector<uint8_t> order;
  };

  int64_t Measure() {
    liveness_ = Liveness(flow_.bytes.size(), flow_.steps);
    for (int time = 0; time < flow_.steps; ++time) {
      for (const int buffer : reads_[order_[time]]) liveness_.Read(buffer, time);
      liveness_.Write(order_[time], time);
      liveness_.Read(order_[time], time);
    }
    for (const int buffer : flow_.kept) liveness_.Read(buffer, flow_.steps);
    for (int id = 0; id < std::ssize(flow_.bytes); ++id) liveness_.SetBytes(id, flow_.bytes[id]);
    during_ = liveness_.BytesAtEachStep();
    return std::ranges::max(during_);
  }

  bool ImproveAround(int64_t peak) {
    const int at = static_cast<int>(std::ranges::find(during_, peak) - during_.begin());
    int64_t own = flow_.bytes[order_[at]];
    for (const int buffer : reads_[order_[at]]) own += flow_.bytes[buffer];
    // A step cannot do without its own buffers.
    if (own >= peak) return false;
    const int first = std::max(std::min(at - kWindow / 2, flow_.steps - kWindow), 0),
              end = std::min(first + kWindow, flow_.steps);
    const std::vector<int> window(order_.begin() + first, order_.begin() + end);
    std::vector<uint64_t> needs(window.size()), readers(flow_.bytes.size());
    for (size_t i = 0; i < window.size(); ++i) {
      for (const int buffer : reads_[window[i]]) {
        readers[buffer] |= uint64_t{1} << i;
        if (liveness_[buffer].first >= first)
          needs[i] |= uint64_t{1} << (liveness_[buffer].first - first);
      }
    }
    const auto after = [&](State state, size_t i) {
      const int step = window[i];
      state.done |= uint64_t{1} << i;
      state.order.push_back(static_cast<uint8_t>(i));
      state.alive += flow_.bytes[step];
      state.peak = std::max(state.peak, state.alive);
      const auto release = [&](int buffer) {
        if (liveness_[buffer].last < end && (readers[buffer] & ~state.done) == 0)
          state.alive -= flow_.bytes[buffer];
      };
      std::ranges::for_each(reads_[step], release);
      release(step);
      return state;
    };
    std::vector<State> beam = {{.alive = during_[first] - flow_.bytes[window[0]]}};
    for (size_t depth = 0; depth < window.size() && !beam.empty(); ++depth) {
      std::vector<State> next;
      for (const State& state : beam) {
        for (size_t i = 0; i < window.size(); ++i) {
          if ((state.done >> i & 1) == 0 && (needs[i] & ~state.done) == 0 &&
              state.alive + flow_.bytes[window[i]] < peak)
            next.push_back(after(state, i));
        }
      }
      std::ranges::stable_sort(next, {},
                               [](const State& s) { return std::tie(s.alive, s.done, s.peak); });
      next.erase(std::ranges::unique(next, {}, &State::done).begin(), next.end());
      next.resize(std::min(next.size(), kBeam));
      beam = std::move(next);
    }
    if (beam.empty()) return false;
    for (size_t i = 0; i < window.size(); ++i) order_[first + i] = window[beam[0].order[i]];
    return true;
  }

  const Dataflow& flow_;
  const Adjacency reads_;
  std::vector<int> order_;
  Liveness liveness_{0, 0};
  std::vector<int64_t> during_;
};

}  // namespace

std::vector<int> LowPeakOrder(const Dataflow& given) {
  if (given.steps < 3) return {};
  // A step that reads a buffer twice frees it once.
  Dataflow flow = given;
  std::ranges::sort(flow.reads);
  flow.reads.erase(std::ranges::unique(flow.reads).begin(), flow.reads.end());
  return Reordering(flow).Run();
}

}  // namespace nforge::core::ir
