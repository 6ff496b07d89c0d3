#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "core/base/cost_limit.h"
#include "core/base/refusal.h"
#include "core/frontend/spelling/definition.h"
#include "core/frontend/spelling/recurrent.h"
#include "core/frontend/spelling/windows.h"

namespace nforge::core::spelling {
namespace {

using C = SpelledCall;
using R = Results;

Recurrence RecurrenceOf(const C& c) {
  const auto is = [&c](std::string_view name) {
    return c.Is(name) || c.Is(absl::StrCat(name, "_cell"));
  };
  return {is("lstm")       ? Recurrence::kLstm
          : is("gru")      ? Recurrence::kGru
          : is("rnn_relu") ? Recurrence::kRelu
                           : Recurrence::kTanh};
}

// An LSTM has two.
std::vector<Term> FirstStates(C& c, Recurrence::Kind kind) {
  const Value& given = c.Get("hx");
  if (kind != Recurrence::kLstm) return {c.Nonzero(given), Term()};
  Require(given.items.size() == 2, "its state is no pair");
  return {c.Nonzero(given.items[0]), c.Nonzero(given.items[1])};
}

R Cell(C& c) {
  Recurrence layer = RecurrenceOf(c);
  const Term x = c.In();
  const std::vector<Term> states = FirstStates(c, layer.kind);
  layer.hidden = states[0];
  layer.cell = states[1];
  layer.of_input = c.In("w_ih");
  layer.of_state = c.In("w_hh");
  layer.input_bias = c.Optional("b_ih");
  layer.state_bias = c.Optional("b_hh");
  Unroll(x.Viewed(PadToRank(x.shape(), 3)), layer);
  return layer.cell ? R({layer.hidden, layer.cell}) : R(layer.hidden);
}

R Layers(C& c) {
  Require(c.Int("train") == 0 || c.Real("dropout") == 0,
          "it has dropout. Call model.eval() before exporting");
  const int64_t batch_axis = c.Int("batch_first") != 0 ? 0 : 1,
                directions = c.Int("bidirectional") != 0 ? 2 : 1,
                count = c.Int("num_layers") * directions, plain = c.Int("has_biases") != 0 ? 4 : 2;
  Term x = c.In().Moved(batch_axis, 1);
  const std::vector<Term> weights = c.List("params"), first = FirstStates(c, RecurrenceOf(c).kind);
  const bool projects = std::ssize(weights) == count * (plain + 1);
  Require(projects || std::ssize(weights) == count * plain, "it has the wrong number of weights");
  std::vector<Term> passes, hiddens, cells;
  for (int64_t index = 0; index < count; ++index) {
    const std::span<const Term> own =
        std::span(weights).subspan(index * (projects ? plain + 1 : plain));
    const auto state = [index](const Term& all) {
      return all ? all.Sliced(0, index, 1).Viewed({all.size(1), all.size(2)}) : all;
    };
    Recurrence layer = RecurrenceOf(c);
    layer.of_input = own[0];
    layer.of_state = own[1];
    if (plain == 4) std::tie(layer.input_bias, layer.state_bias) = std::pair(own[2], own[3]);
    if (projects) layer.projection = own[plain];
    layer.is_reversed = index % directions == 1;
    layer.hidden = state(first[0]);
    layer.cell = state(first[1]);
    passes.push_back(Unroll(x, layer));
    hiddens.push_back(layer.hidden);
    cells.push_back(layer.cell);
    if (std::ssize(passes) == directions) x = Joined(std::exchange(passes, {}), 2);
  }
  std::vector<Term> results = {x.Moved(1, batch_axis), Joined(hiddens, 0)};
  if (cells[0]) results.push_back(Joined(cells, 0));
  return results;
}

Window WindowOf(const C& c, Dims size, int64_t default_stride) {
  const int count = Rank(size);
  const Dims stride = c.Ints("stride").empty() && default_stride == 0
                          ? size
                          : c.Ints("stride", count, default_stride);
  Window window = Window::Of(std::move(size), stride, c.Ints("dilation", count, 1));
  if (c.Get("padding").kind != Value::kText)
    window.before = window.after = c.Ints("padding", count, 0);
  return window;
}

// Also for fewer axes, if the weights are computed.
R ConvolveVolume(C& c) {
  Require(c.Int("transposed") == 0, "it is transposed");
  const Term given = c.In(), weights = c.In("weight"),
             x = given.Viewed(PadToRank(given.shape(), weights.rank()));
  const Shape filter = weights.shape();
  Require(Rank(filter) > 2, "its weights have no window");
  Window window = WindowOf(c, {filter.begin() + 2, filter.end()}, 1);
  if (c.Get("padding").text == "same") window.PadAsSame(x.shape());
  return (c.IsConstant("weight") ? Convolved : Correlated)(x, weights, c.Optional("bias"), window,
                                                           c.Int("groups", 1));
}

R PoolVolume(C& c) {
  Require(!c.Has("divisor_override"), "it overrides its divisor");
  const Term given = c.In(), x = given.Viewed(PadToRank(given.shape(), 5));
  const Window window = WindowOf(c, c.Ints("kernel_size", 3, 0), 0);
  const Pooling kind = !c.Is("avg_pool3d")                  ? Pooling::kMax
                       : c.Int("count_include_pad", 1) != 0 ? Pooling::kAverageWithPadding
                                                            : Pooling::kAverageWithoutPadding;
  const Term y = PoolByAxis(x, kind, window, c.Int("ceil_mode") != 0);
  return c.results().size() == 2 ? R({y, IndicesOfMaxima(x, window, c.Int("ceil_mode") != 0)})
                                 : R(y);
}

// Calls `resize` for each spatial axis that changes.
R ByAxis(C& c, int first, absl::FunctionRef<Term(const Term&, int axis, int64_t count)> resize) {
  Term x = c.In();
  Require(Rank(c.out().shape) == x.rank(), "its result has another rank than its input");
  for (int axis = x.Axis(first); axis < x.rank(); ++axis) {
    CostLimit::Use(c.out().shape[axis] + x.size(axis), sizeof(Taps));
    x = resize(x, axis, c.out().shape[axis]);
  }
  return x;
}

R AdaptiveAverage(C& c) {
  return ByAxis(c, -3, [](const Term& x, int axis, int64_t count) {
    if (count == 1 || count == x.size(axis)) return count == 1 ? x.Reduced("mean.dim", {axis}) : x;
    std::vector<Taps> results(count);
    for (int64_t i = 0; i < count; ++i) {
      const int64_t first = i * x.size(axis) / count, end = CeilDiv((i + 1) * x.size(axis), count);
      for (int64_t index = first; index < end; ++index)
        results[i].emplace_back(index, 1.0 / static_cast<double>(end - first));
    }
    return Resampled(x, axis, results);
  });
}

// PyTorch spaces its samples by a given factor even where the size was rounded.
double Spacing(const C& c, const Term& x, int axis, int64_t count) {
  const std::span<const Value> factors = c.Get("scale_factors").items;
  return axis - 2 < std::ssize(factors) && factors[axis - 2].real > 0
             ? 1 / factors[axis - 2].real
             : static_cast<double>(x.size(axis)) / static_cast<double>(count);
}

template <bool kIsCubic, bool kSmooths>
R Interpolate(C& c) {
  return ByAxis(c, 2, [&c](const Term& x, int axis, int64_t count) {
    const bool aligns = c.Int("align_corners") != 0;
    const double spacing = aligns ? static_cast<double>(x.size(axis) - 1) /
                                        std::max(static_cast<double>(count - 1), 1.0)
                                  : Spacing(c, x, axis, count);
    if (spacing == 1 && count == x.size(axis)) return x;
    const Interpolation how = {kIsCubic, kSmooths ? -0.5 : -0.75,
                               kSmooths ? std::max(spacing, 1.0) : 1, kSmooths};
    std::vector<Taps> results;
    for (int64_t i = 0; i < count; ++i) {
      const auto at = static_cast<double>(i);
      results.push_back(TapsAt(aligns && !kSmooths ? at * spacing : (at + 0.5) * spacing - 0.5,
                               x.size(axis), how));
    }
    return Resampled(x, axis, results);
  });
}

template <bool kIsCentred>
R Nearest(C& c) {
  return ByAxis(c, 2, [&c](const Term& x, int axis, int64_t count) {
    const auto spacing = static_cast<float>(Spacing(c, x, axis, count));
    Dims indices;
    for (int64_t i = 0; i < count; ++i)
      indices.push_back(
          static_cast<int64_t>(std::min((static_cast<float>(i) + (kIsCentred ? 0.5F : 0)) * spacing,
                                        static_cast<float>(x.size(axis) - 1))));
    return x.Taken(axis, std::move(indices));
  });
}

R ToPatches(C& c) {
  const Term x = c.In();
  return Patches(x.Viewed(PadToRank(x.shape(), 4)), WindowOf(c, c.Ints("kernel_size", 2, 0), 1));
}

R SampleGrid(C& c) {
  Require(c.Int("interpolation_mode") <= 1 && c.Int("padding_mode") <= 1,
          "it is bicubic, or reflects");
  const Term x = c.In();
  return GridSampled(x, c.In("grid"), c.Int("interpolation_mode") == 1, c.Int("padding_mode") == 0,
                     c.Int("align_corners") != 0);
}

R WeightNorm(C& c) {
  const Term v = c.In("v"), gains = c.In("g");
  Dims axes = IdentityPermutation(v.rank());
  if (c.Int("dim") != -1) axes.erase(axes.begin() + v.Axis(c.Int("dim")));
  return v * (gains / v.Apply("square").Sum(axes).Apply("sqrt"));
}

R BatchNorm(C& c) {
  const Term given = c.In(), x = given.Around(1);
  const auto channels = [&c, &x](std::string_view name) {
    return c.In(name).Viewed({x.size(1), 1});
  };
  const bool measures = !c.Has("running_mean");
  Require(measures || c.Int("training") == 0,
          "it is in training mode. Call model.eval() before exporting");
  const Term centred = x - (measures ? x.Reduced("mean.dim", {0, 2}) : channels("running_mean"));
  const Term variance =
      measures ? centred.Apply("square").Reduced("mean.dim", {0, 2}) : channels("running_var");
  Term y = centred * (variance + c.Real("eps")).Apply("rsqrt");
  if (c.Has("weight")) y = y * channels("weight");
  return c.Has("bias") ? y + channels("bias") : y;
}

constexpr Definition kLayer[] = {
    {"lstm_cell.default gru_cell.default rnn_tanh_cell.default rnn_relu_cell.default", Cell},
    {"lstm.input gru.input rnn_tanh.input rnn_relu.input", Layers},
    {"conv3d.default conv3d.padding", ConvolveVolume},
    {"avg_pool3d.default max_pool3d.default max_pool3d_with_indices.default", PoolVolume},
    {"adaptive_avg_pool3d.default _adaptive_avg_pool3d.default", AdaptiveAverage},
    {"upsample_linear1d.vec upsample_trilinear3d.vec", Interpolate<false, false>},
    {"upsample_bicubic2d.vec", Interpolate<true, false>},
    {"_upsample_bilinear2d_aa.vec", Interpolate<false, true>},
    {"_upsample_bicubic2d_aa.vec", Interpolate<true, true>},
    {"upsample_nearest3d.vec", Nearest<false>},
    {"_upsample_nearest_exact1d.vec _upsample_nearest_exact2d.vec _upsample_nearest_exact3d.vec",
     Nearest<true>},
    {"im2col.default", ToPatches},
    {"col2im.default",
     [](C& c) -> R {
       return SumOfPatches(c.In(), WindowOf(c, c.Ints("kernel_size", 2, 0), 1),
                           PadToRank(c.out().shape, 4));
     }},
    {"grid_sampler.default grid_sampler_2d.default", SampleGrid},
    {"_weight_norm.default", WeightNorm},
    {"_native_batch_norm_legit.default _native_batch_norm_legit.no_stats", BatchNorm},
};

}  // namespace

std::span<const Definition> LayerDefinitions() { return kLayer; }

}  // namespace nforge::core::spelling
