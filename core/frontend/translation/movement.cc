#include "core/frontend/translation/movement.h"

#include <algorithm>

#include "core/base/cost_limit.h"

namespace nforge::core {
namespace {

// Up to this many slices are cheaper than a layer that selects by multiplying.
constexpr size_t kFewRuns = 8;
constexpr size_t kMaxRuns = 64;
constexpr int64_t kMaxSelectionWeights = 1 << 18;
constexpr int64_t kMaxInterleaved = 16;

Shape With(Shape shape, int axis, int64_t size) {
  shape[axis] = size;
  return shape;
}

struct Run {
  int64_t start = 0;
  int64_t count = 1;
  int64_t step = 1;
};

// Indices that rise in equal steps.
std::vector<Run> FindRuns(const Dims& indices) {
  std::vector<Run> runs = {{indices[0]}};
  for (size_t i = 1; i < indices.size(); ++i) {
    Run& run = runs.back();
    const int64_t step = indices[i] - indices[i - 1];
    if (step > 0 && (run.count == 1 || step == run.step)) {
      run = {run.start, run.count + 1, step};
    } else {
      runs.push_back({indices[i]});
    }
  }
  return runs;
}

// A channel shuffle takes in turn from each of several equal stretches that follow each other.
bool Interleaves(const Dims& indices, int64_t groups) {
  const int64_t count = std::ssize(indices);
  if (count % groups != 0 || count == groups) return false;
  for (int64_t i = 0; i < count; ++i) {
    if (indices[i] != indices[0] + i % groups * (count / groups) + i / groups) return false;
  }
  return true;
}

// Each row of the weights has a single 1, so the result is exact.
Ref SelectByWeights(GraphWriter& g, Ref x, int axis, const Dims& indices) {
  const int last = g.rank(x) - 1;
  const int64_t length = g.shape(x)[axis], count = std::ssize(indices);
  std::vector<int8_t> ones(count * length);
  for (int64_t i = 0; i < count; ++i) ones[i * length + indices[i]] = 64;
  const Ref weights =
      g.Constant(ir::Constant::FromValues<int8_t>(DataType::kInt8, {count, length}, ones)
                     .WithQuant({1.0F / 64, 0}));
  x = MoveAxis(g, x, axis, last);
  return MoveAxis(g,
                  g.Move("aten.linear.default", x, {{"input", x}, {"weight", weights}},
                         With(g.shape(x), last, count)),
                  last, axis);
}

}  // namespace

Span Span::Of(int64_t begin, int64_t end, int64_t step, int64_t length) {
  Require(step != 0, "a slice has the step 0");
  step = std::clamp<int64_t>(step, -length - 1, length + 1);
  const int64_t backwards = step < 0 ? 1 : 0;
  const auto bound = [&](int64_t index) {
    return std::clamp(index < 0 ? index + length : index, -backwards, length - backwards);
  };
  const int64_t distance = step > 0 ? bound(end) - bound(begin) : bound(begin) - bound(end);
  return {bound(begin), distance > 0 ? CeilDiv(distance, std::abs(step)) : 0};
}

Ref Reshape(GraphWriter& g, Ref x, const Shape& shape) {
  if (g.shape(x) == shape) return x;
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; }) ||
      NumElements(shape) != NumElements(g.shape(x)))
    Refuse("it views ", ToString(g.shape(x)), " as ", ToString(shape));
  return g.Move("aten.view_copy.default", x, {{"self", x}, {"size", shape}}, shape);
}

Ref Transpose(GraphWriter& g, Ref x, const Permutation& order) {
  if (Rank(order) != g.rank(x) || !IsPermutation(order))
    Refuse("it cannot put the axes of ", ToString(g.shape(x)), " in another order of ",
           Rank(order));
  if (std::ranges::is_sorted(order)) return x;
  return g.Move("aten.permute_copy.default", x, {{"self", x}, {"dims", order}},
                Permute(g.shape(x), order));
}

Ref MoveAxis(GraphWriter& g, Ref x, int from, int to) {
  Permutation order = IdentityPermutation(g.rank(x));
  from = RequireAxis(from, g.rank(x));
  order.erase(order.begin() + from);
  order.insert(order.begin() + RequireAxis(to, g.rank(x)), from);
  return Transpose(g, x, order);
}

Ref Slice(GraphWriter& g, Ref x, int axis, int64_t start, int64_t count, int64_t step) {
  const int64_t length = g.shape(x)[RequireAxis(axis, g.rank(x))];
  if (count == 1) step = 1;
  Require(count >= 1 && count <= length && start >= 0 && start < length && step >= -length &&
              step <= length,
          "a slice is empty, or outside its tensor");
  const int64_t last = start + (count - 1) * step;
  Require(last >= 0 && last < length, "a slice ends outside its tensor");
  if (step < 0) {
    CostLimit::Use(count, sizeof(int64_t));
    Dims indices(count);
    for (int64_t i = 0; i < count; ++i) indices[i] = start + i * step;
    return Take(g, x, axis, std::move(indices));
  }
  if (count == length) return x;
  return g.Move(
      "aten.slice_copy.Tensor", x,
      {{"self", x}, {"dim", int64_t{axis}}, {"start", start}, {"end", last + 1}, {"step", step}},
      With(g.shape(x), axis, count));
}

Ref Take(GraphWriter& g, Ref x, int axis, Dims indices) {
  const int64_t length = g.shape(x)[axis], count = std::ssize(indices);
  Require(count > 0, "it has no indices");
  for (int64_t& index : indices) {
    Require(index >= -length && index < length, "the index ", index, " is outside an axis of ",
            length);
    index += index < 0 ? length : 0;
  }
  const Shape out = With(g.shape(x), axis, count);
  const std::vector<Run> runs = FindRuns(indices);
  for (int64_t groups = 2; runs.size() > 1 && groups < count; ++groups) {
    if (std::min(groups, count / groups) > kMaxInterleaved || !Interleaves(indices, groups))
      continue;
    Shape grouped = With(out, axis, count / groups);
    grouped.insert(grouped.begin() + axis, groups);
    return Reshape(
        g, MoveAxis(g, Reshape(g, Slice(g, x, axis, indices[0], count), grouped), axis, axis + 1),
        out);
  }
  if (runs.size() > kFewRuns && g.grid(x) && count * length <= kMaxSelectionWeights)
    return SelectByWeights(g, x, axis, indices);
  if (runs.size() > kMaxRuns) {
    const Ref index =
        g.Constant(ir::Constant::FromValues<int64_t>(DataType::kInt64, {count}, indices));
    return g.Move("aten.index_select.default", x,
                  {{"self", x}, {"dim", int64_t{axis}}, {"index", index}}, out);
  }
  std::vector<Ref> parts;
  parts.reserve(runs.size());
  for (const Run& run : runs) parts.push_back(Slice(g, x, axis, run.start, run.count, run.step));
  return Concat(g, parts, axis);
}

Ref Gather(GraphWriter& g, Ref x, int axis, const Dims& indices, const Shape& shape_of_indices) {
  Shape out = g.shape(x);
  out.insert(out.erase(out.begin() + axis), shape_of_indices.begin(), shape_of_indices.end());
  return Reshape(g, Take(g, x, axis, indices), out);
}

std::vector<Ref> Split(GraphWriter& g, Ref x, int axis, const Dims& sizes) {
  int64_t left = g.shape(x)[axis];
  std::vector<TensorType> results;
  for (const int64_t size : sizes) {
    Require(size > 0 && size <= left, "a part is empty, or outside its tensor");
    left -= size;
    results.push_back({g.type(x), With(g.shape(x), axis, size)});
  }
  Require(left == 0 && !sizes.empty(), "its parts do not add up to its tensor");
  if (sizes.size() == 1) return {x};
  std::vector<Ref> parts =
      g.Tuple("aten.split_with_sizes_copy.default",
              {{"self", x}, {"split_sizes", sizes}, {"dim", int64_t{axis}}}, results);
  for (const Ref part : parts) g.set_grid(part, g.grid(x));
  return parts;
}

Ref Concat(GraphWriter& g, const std::vector<Ref>& parts, int axis) {
  Require(!parts.empty(), "it joins no tensors");
  if (parts.size() == 1) return parts[0];
  axis = RequireAxis(axis, g.rank(parts[0]));
  Shape out = With(g.shape(parts[0]), axis, 0);
  std::optional<Affine> grid = g.grid(parts[0]);
  for (const Ref part : parts) {
    Require(g.rank(part) == Rank(out) && With(g.shape(part), axis, out[axis]) == out &&
                g.type(part) == g.type(parts[0]),
            "its tensors do not fit together");
    out[axis] += g.shape(part)[axis];
    if (g.grid(part) != grid) grid.reset();
  }
  const Ref joined = g.Call("aten.cat.default", {{"tensors", parts}, {"dim", int64_t{axis}}},
                            g.type(parts[0]), out);
  g.set_grid(joined, grid);
  return joined;
}

Ref Expand(GraphWriter& g, Ref x, const Shape& shape) {
  Require(Broadcast(g.shape(x), shape) == shape, "its tensor cannot be broadcast to its shape");
  if (NumElements(shape) == NumElements(g.shape(x))) return Reshape(g, x, shape);
  return g.Move("aten.expand_copy.default", x, {{"self", x}, {"size", shape}}, shape);
}

Ref Tile(GraphWriter& g, Ref x, const Dims& repeats) {
  Shape out = g.shape(x);
  Require(repeats.size() == out.size(), "it needs one number of repeats for each axis");
  for (int axis = 0; axis < Rank(out); ++axis) {
    Require(repeats[axis] > 0, "it repeats an axis ", repeats[axis], " times");
    out[axis] = NumElements({out[axis], repeats[axis]});
  }
  return out == g.shape(x)
             ? x
             : g.Move("aten.repeat.default", x, {{"self", x}, {"repeats", repeats}}, out);
}

Ref Pad(GraphWriter& g, Ref x, Dims before, Dims after, std::string_view mode, double value) {
  Require(Rank(before) == g.rank(x) && Rank(after) == g.rank(x),
          "it needs two amounts for each axis");
  Dims amounts;
  Shape out = g.shape(x);
  for (int axis = g.rank(x) - 1; axis >= 0; --axis) {
    int64_t &first = before[axis], &second = after[axis];
    Require(std::min(first, second) >= -INT32_MAX && std::max(first, second) <= INT32_MAX,
            "it pads too much");
    if (std::min(first, second) < 0) {
      const int64_t start = std::max<int64_t>(-first, 0);
      out[axis] += std::min<int64_t>(second, 0) - start;
      x = Slice(g, x, axis, start, out[axis]);
      first += start;
      second = std::max<int64_t>(second, 0);
    }
    const int64_t most =
        mode == "reflect" ? out[axis] - 1 : (mode == "circular" ? out[axis] : INT32_MAX);
    Require(std::max(first, second) <= most, "it pads by more than its tensor holds");
    out[axis] += first + second;
    amounts.insert(amounts.end(), {first, second});
  }
  if (out == g.shape(x)) return x;
  while (amounts.back() == 0 && amounts[amounts.size() - 2] == 0)
    amounts.erase(amounts.end() - 2, amounts.end());
  if (mode != "constant")
    return g.Move("aten.pad.default", x, {{"self", x}, {"pad", amounts}, {"mode", mode}}, out);
  const Ref padded = g.Move("aten.constant_pad_nd.default", x,
                            {{"self", x}, {"pad", amounts}, {"value", value}}, out);
  if (value != 0) g.Forget(padded);
  return padded;
}

Ref Shuffle(GraphWriter& g, Ref x, const Shape& shape, const Permutation& order, const Shape& out) {
  return Reshape(g, Transpose(g, Reshape(g, x, shape), order), out);
}

}  // namespace nforge::core
