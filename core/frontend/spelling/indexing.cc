#include "core/frontend/spelling/indexing.h"

#include <algorithm>
#include <array>
#include <utility>

#include "core/base/cost_limit.h"
#include "core/base/refusal.h"

namespace nforge::core::spelling {
namespace {

// Up to so many runs of known places become slices, which the NPU has.
constexpr int kMaxRuns = 32;

Indices Known(const Term& like, const Shape& shape, Dims values) {
  const std::vector<double> reals(values.begin(), values.end());
  return {like.Values(DataType::kInt64, shape, reals), std::move(values)};
}

Dims Spread(const Indices& indices, const Dims& known, const Shape& shape) {
  const std::vector<int64_t> values(known.begin(), known.end());
  const std::vector<double> all =
      ir::Constant::FromValues<int64_t>(
          DataType::kInt64, PadToRank(indices.term.shape(), std::max(Rank(shape), 1)), values)
          .Expanded(PadToRank(shape, 1))
          .Reals();
  return {all.begin(), all.end()};
}

Term Merged(const Term& old, const Term& added, Merge merge) {
  if (merge == Merge::kReplace) return added;
  if (merge == Merge::kAdd) return old + added;
  return merge == Merge::kMultiply ? old * added
                                   : (merge == Merge::kMax ? Max(old, added) : Min(old, added));
}

// Nothing if the places repeat, or lie in too many runs.
Term WithKnownRows(const Term& x, int axis, const Dims& places, const Term& rows, Merge merge) {
  CostLimit::Use(x.size(axis), sizeof(int64_t));
  // For each row of x, the one that is written to it, or -1.
  Dims source(x.size(axis), -1);
  for (int64_t i = 0; i < std::ssize(places); ++i) {
    Require(places[i] >= 0 && places[i] < x.size(axis), "the index ", places[i],
            " is outside an axis of ", x.size(axis));
    if (std::exchange(source[places[i]], i) >= 0 && merge != Merge::kReplace) return {};
  }
  // A write such as y[..., :2] = z comes as the places of all elements, which repeat in a period.
  const int64_t length = std::ssize(source), count = std::ssize(places);
  for (int64_t period = 2; period * period <= length * 64 && period < length; ++period) {
    const int64_t periods = length / period, each = count / periods;
    if (length % period != 0 || count % periods != 0) continue;
    bool repeats = true;
    for (int64_t i = 0; repeats && i < count; ++i)
      repeats = places[i] == places[i % each] + i / each * period && places[i % each] < period;
    if (!repeats) continue;
    const auto split = [&](const Term& y, int64_t size) {
      const Shape around = y.Around(axis).shape();
      return y.Viewed({around[0] * periods, size, around[2]});
    };
    const Term written = WithKnownRows(split(x, period), 1, {places.begin(), places.begin() + each},
                                       split(rows, each), merge);
    return written ? written.Viewed(x.shape()) : written;
  }
  std::vector<Term> parts;
  for (int64_t first = 0, end = 1; first < length; first = end++) {
    const bool is_written = source[first] >= 0;
    while (end < length && source[end] == (is_written ? source[first] + end - first : -1)) ++end;
    if (std::ssize(parts) == kMaxRuns) return {};
    const Term old = x.Sliced(axis, first, end - first);
    parts.push_back(
        is_written ? Merged(old, rows.Sliced(axis, source[first], end - first), merge).As(x.type())
                   : old);
  }
  return Joined(parts, axis);
}

// Every row is held against every place.
Term WithReducedRows(const Term& x, const Term& places, const Term& rows, Merge merge) {
  const Shape all = {x.size(0), x.size(1), rows.size(1), x.size(2)};
  Require(NumElements(all) <= 1 << 24, "it merges too many values");
  const Term hits =
      Compare("eq", x.Counting(DataType::kInt64, {all[1], 1, 1}), places.Viewed({all[2], 1}));
  const double neutral =
      merge == Merge::kMultiply ? 1 : (merge == Merge::kMax ? -ir::kInfinity : ir::kInfinity);
  const Term each = Where(hits, rows.Real().Viewed(With(all, 1, 1)), neutral);
  const Term reduced =
      merge == Merge::kMultiply
          ? ProductAlong(each, 2)
          : each.Reduced(merge == Merge::kMax ? "amax.default" : "amin.default", {2});
  return Merged(x, reduced.Viewed(x.shape()), merge).As(x.type());
}

}  // namespace

Indices FromStart(const Indices& indices, int64_t length) {
  const Term& x = indices.term;
  Require(IsInteger(x.type()), "its indices are ", Name(x.type()));
  if (!indices.known) return {x + Compare("lt", x, 0).As(x.type()) * static_cast<double>(length)};
  Dims values = *indices.known;
  for (int64_t& value : values) {
    Require(value >= -length && value < length, "the index ", value, " is outside an axis of ",
            length);
    value += value < 0 ? length : 0;
  }
  return Known(x, x.shape(), std::move(values));
}

Indices Flattened(std::span<const Indices> indices, const Shape& lengths) {
  Require(!indices.empty() && indices.size() == lengths.size(), "its indices do not fit its input");
  Indices flat = FromStart(indices[0], lengths[0]);
  for (size_t axis = 1; axis < indices.size(); ++axis) {
    const Indices next = FromStart(indices[axis], lengths[axis]);
    const Term both = flat.term * static_cast<double>(lengths[axis]) + next.term;
    if (!flat.known || !next.known) {
      flat = {both};
      continue;
    }
    Dims values = Spread(flat, *flat.known, both.shape());
    const Dims inner = Spread(next, *next.known, both.shape());
    for (size_t i = 0; i < values.size(); ++i) values[i] = values[i] * lengths[axis] + inner[i];
    flat = Known(both, both.shape(), std::move(values));
  }
  return flat;
}

Term WithSlice(const Term& x, int64_t axis, int64_t start, int64_t step, const Term& part) {
  const int64_t count = part.size(axis), end = start + count, length = x.size(axis);
  if (step == 1 || count == 1)
    return Joined(std::array{start > 0 ? x.Sliced(axis, 0, start) : Term(), part.As(x.type()),
                             end < length ? x.Sliced(axis, end, length - end) : Term()},
                  axis);
  Dims places;
  for (int64_t i = 0; i < count; ++i) places.push_back(start + i * step);
  return WithRows(x, axis, Known(x, {count}, std::move(places)), part, Merge::kReplace);
}

Term WithRows(const Term& x, int64_t axis, const Indices& places, const Term& rows, Merge merge) {
  const int64_t count = places.term.count();
  const Term added = rows.As(x.type()).Expanded(With(x.shape(), x.Axis(axis), count));
  if (const Term sliced =
          places.known ? WithKnownRows(x, x.Axis(axis), *places.known, added, merge) : Term())
    return sliced;
  const Term list = places.term.As(DataType::kInt64).Viewed({count}), old = x.Around(axis),
             values = added.Around(axis);
  if (merge != Merge::kReplace && merge != Merge::kAdd)
    return WithReducedRows(old, list, values, merge).Viewed(x.shape());
  return x
      .With(x.g().Call("aten.index_put.default",
                       {{"self", old.ref()},
                        {"indices", std::vector{Ref(), list.ref()}},
                        {"values", values.ref()},
                        {"accumulate", merge == Merge::kAdd}},
                       x.type(), old.shape()))
      .Viewed(x.shape());
}

Term WithElements(const Term& x, int64_t axis, const Indices& places, const Term& values,
                  Merge merge) {
  const Shape shape = places.term.shape();
  Require(Rank(shape) == x.rank(), "its indices have another rank than its input");
  Term added = values.rank() == 0 ? values.Expanded(shape) : values;
  std::vector<Indices> by_axis;
  for (int own = 0; own < x.rank(); ++own) {
    added = added.Sliced(own, 0, shape[own]);
    by_axis.push_back(own == x.Axis(axis)
                          ? places
                          : Known(x, With(Shape(shape.size(), 1), own, shape[own]),
                                  IdentityPermutation(static_cast<int>(shape[own]))));
  }
  return WithRows(x.Viewed({x.count()}), 0, Flattened(by_axis, x.shape()),
                  added.Viewed({added.count()}), merge)
      .Viewed(x.shape());
}

Term RowsOf(const Term& x, int64_t axis, const Indices& places) {
  return places.known ? x.Taken(axis, *places.known) : x.Picked(axis, places.term);
}

std::vector<Term> TopK(const Term& x, int64_t axis, int64_t count, bool greatest) {
  Require(count > 0 && count <= x.size(axis), "it takes ", count, " of ", x.size(axis));
  const Shape out = With(x.shape(), x.Axis(axis), count);
  const std::vector<Ref> results = x.g().Tuple(
      "aten.topk.default",
      {{"self", x.Real().ref()},
       {"k", count},
       {"dim", int64_t{x.Axis(axis)}},
       {"largest", greatest}},
      std::array{TensorType{DataType::kFloat32, out}, TensorType{DataType::kInt64, out}});
  return {x.With(results[0]).As(x.type()), x.With(results[1])};
}

Term ProductAlong(Term x, int64_t axis) {
  while (x.size(axis) > 1) {
    const int64_t length = x.size(axis), half = length / 2;
    const Term first = x.Sliced(axis, 0, half), pairs = first * x.Sliced(axis, half, half);
    x = Joined(std::array{pairs, length % 2 == 0 ? Term()
                                                 : x.Sliced(axis, length - 1, 1).As(pairs.type())},
               axis);
  }
  return x;
}

}  // namespace nforge::core::spelling
