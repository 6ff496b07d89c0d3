#include <algorithm>
#include <utility>

#include "core/base/cost_limit.h"
#include "core/base/refusal.h"
#include "core/frontend/spelling/definition.h"
#include "core/frontend/spelling/einsum.h"
#include "core/frontend/translation/movement.h"

namespace nforge::core::spelling {
namespace {

using C = SpelledCall;
using R = Results;

R MoveAxes(C& c) {
  const Term x = c.In();
  const Dims from = c.Ints("source"), to = c.Ints("destination");
  Require(from.size() == to.size(), "it needs a place for each axis");
  Permutation order(x.rank(), -1), rest = IdentityPermutation(x.rank());
  for (size_t i = 0; i < from.size(); ++i) rest[order[x.Axis(to[i])] = x.Axis(from[i])] = -1;
  for (const int64_t axis : rest) {
    if (auto* const open = std::ranges::find(order, -1); axis >= 0 && open != order.end())
      *open = axis;
  }
  return x.With(Transpose(x.g(), x.ref(), order));
}

R Swap(C& c) {
  const Term x = c.In();
  Permutation order = IdentityPermutation(x.rank());
  std::swap(order[x.Axis(c.Int("axis0", c.Int("dim0", -2)))],
            order[x.Axis(c.Int("axis1", c.Int("dim1", -1)))]);
  return x.With(Transpose(x.g(), x.ref(), order));
}

R Tiled(C& c) {
  const Term given = c.In(), x = given.Viewed(PadToRank(given.shape(), Rank(c.out().shape)));
  return x.With(Tile(x.g(), x.ref(), PadToRank(c.Ints("dims"), x.rank())));
}

R Stacked(C& c) {
  std::vector<Term> parts = c.List("tensors");
  for (Term& part : parts) {
    Shape shape = PadToRank(part.shape(), c.Is("hstack") || c.Is("column_stack") ? 1 : 2);
    shape.resize(std::max(shape.size(), c.out().shape.size()), 1);
    part = part.Viewed(shape).As(c.out().type);
  }
  return Joined(parts,
                c.Is("vstack") ? 0 : (c.Is("dstack") ? 2 : std::min(parts[0].rank() - 1, 1)));
}

R Parts(C& c) {
  const Term x = c.In();
  const int axis = x.Axis(c.Is("hsplit") ? std::min(x.rank() - 1, 1) : c.Int("dim"));
  Dims sizes;
  for (const TensorType& result : c.results()) {
    Require(Rank(result.shape) == x.rank(), "a part has another rank than its tensor");
    sizes.push_back(result.shape[axis]);
  }
  std::vector<Term> parts;
  for (const Ref part : Split(x.g(), x.ref(), axis, sizes)) parts.push_back(x.With(part));
  return parts;
}

R RepeatEach(C& c) {
  const Term given = c.In(), x = c.Has("dim") ? given : given.Viewed({given.count()});
  const Shape around = x.Around(c.Int("dim")).shape();
  if (c.Get("repeats").kind != Value::kNode) {
    const Term rows = x.Viewed({around[0] * around[1], around[2]});
    return x.With(Tile(x.g(), rows.ref(), {1, c.Int("repeats")}));
  }
  const Dims repeats = c.IndicesIn(c.Get("repeats")).known.value_or(Dims());
  Require(Rank(repeats) == 1 || Rank(repeats) == around[1], "its repeats are no constants");
  Dims indices;
  for (int64_t i = 0; i < around[1]; ++i) {
    const int64_t count = std::max<int64_t>(repeats[i % Rank(repeats)], 0);
    CostLimit::Use(count, sizeof(int64_t));
    indices.insert(indices.end(), count, i);
  }
  return x.Taken(c.Int("dim"), std::move(indices));
}

R Unfold(C& c) {
  const Term x = c.In();
  const int axis = x.Axis(c.Int("dimension"));
  const int64_t size = c.Int("size"), step = c.Int("step");
  Require(size > 0 && step > 0 && size <= x.size(axis), "its window does not fit its input");
  const int64_t count = (x.size(axis) - size) / step + 1;
  Shape windows = With(x.shape(), axis, count);
  windows.insert(windows.begin() + axis + 1, size);
  if (step == size) return x.Sliced(axis, 0, count * size).Viewed(windows).Moved(axis + 1, -1);
  // By whichever takes fewer slices.
  std::vector<Term> parts;
  CostLimit::Use(std::min(count, size), sizeof(Term));
  parts.reserve(std::min(count, size));
  for (int64_t i = 0; i < std::min(count, size); ++i)
    parts.push_back(count <= size ? x.Sliced(axis, i * step, size)
                                  : x.Sliced(axis, i, count, step));
  if (count > size) std::swap(windows[axis], windows[axis + 1]);
  return Joined(parts, axis).Viewed(windows).Moved(count > size ? axis : axis + 1, -1);
}

R Strided(C& c) {
  const Term x = c.In();
  const Shape& shape = c.out().shape;
  const Dims strides = c.Ints("stride");
  Require(strides.size() == shape.size() && c.IsInOrder(), "it views memory that is not in order");
  CostLimit::Use(NumElements(shape), sizeof(int64_t));
  Dims indices(NumElements(shape), c.Int("storage_offset"));
  for (int64_t i = 0; i < std::ssize(indices); ++i) {
    for (int64_t rest = i, axis = Rank(shape) - 1; axis >= 0; rest /= shape[axis--])
      indices[i] += rest % shape[axis] * strides[axis];
  }
  return x.Viewed({x.count()}).Taken(0, std::move(indices));
}

R PadVolume(C& c) {
  Term x = c.In();
  const Dims amounts = c.Ints("padding", 6, 0);
  for (int64_t i = 0; i < 3; ++i) {
    const int64_t last = x.size(-1 - i) - 1;
    CostLimit::Use(std::abs(amounts[2 * i]) + last + std::abs(amounts[2 * i + 1]), sizeof(int64_t));
    Dims indices;
    for (int64_t at = -amounts[2 * i]; at <= last + amounts[2 * i + 1]; ++at)
      indices.push_back(c.Is("reflection_pad3d") ? last - std::abs(last - std::abs(at))
                                                 : std::clamp<int64_t>(at, 0, last));
    x = x.Taken(-1 - i, std::move(indices));
  }
  return x;
}

// It needs only its operand's shape, so it is a constant.
template <int kDefault>
R Fill(C& c) {
  if (c.Get("value").kind == Value::kNode) return c.In("value").Expanded(c.out().shape);
  return c.Anchor().Filled(c.out().type, c.out().shape,
                           c.Real("fill_value", c.Real("value", kDefault)));
}

R Identity(C& c) {
  Require(Rank(c.out().shape) == 2, "it is no matrix");
  const Term rows = c.Anchor().Counting(DataType::kInt64, {c.out().shape[0], 1});
  return Compare("eq", rows, rows.Counting(DataType::kInt64, {c.out().shape[1]}));
}

R EvenSteps(C& c) {
  const double steps = std::max(static_cast<double>(NumElements(c.out().shape)) - 1, 1.0);
  return c.Anchor().Counting(DataType::kFloat32, c.out().shape) *
             ((c.Real("end") - c.Real("start")) / steps) +
         c.Real("start");
}

R Dropout(C& c) {
  Require(c.Int("train") == 0 || c.Real("p") == 0,
          "it is in training mode. Call model.eval() before exporting");
  const Term x = c.In();
  return c.results().size() == 2 ? R({x, x.Filled(DataType::kBool, x.shape(), 1)}) : R(x);
}

R Grids(C& c) {
  std::vector<Term> lists = c.List("tensors");
  const Shape& all = c.out().shape;
  Require(all.size() == lists.size(), "its results do not fit its tensors");
  for (int i = 0; i < Rank(all); ++i) {
    const int axis = c.Get("indexing").text == "xy" && i < 2 && Rank(all) > 1 ? 1 - i : i;
    lists[i] = lists[i].Viewed(With(Shape(all.size(), 1), axis, all[axis])).Expanded(all);
  }
  return lists;
}

constexpr Definition kMoving[] = {
    {"ravel.default atleast_1d.default atleast_2d.default atleast_3d.default positive.default "
     "type_as.default",
     [](C& c) -> R { return c.In(); }},
    {"broadcast_to.default", [](C& c) -> R { return c.In().Expanded(c.out().shape); }},
    {"broadcast_tensors.default",
     [](C& c) -> R {
       std::vector<Term> all = c.List("tensors");
       for (Term& x : all) x = x.Expanded(c.out().shape);
       return all;
     }},
    {"meshgrid.default meshgrid.indexing", Grids},
    {"movedim.int movedim.intlist moveaxis.int moveaxis.intlist", MoveAxes},
    {"swapaxes.default swapdims.default mT.default", Swap},
    {"tile.default", Tiled},
    {"hstack.default vstack.default dstack.default column_stack.default", Stacked},
    {"tensor_split.sections tensor_split.indices hsplit.int hsplit.array vsplit.int vsplit.array",
     Parts},
    {"repeat_interleave.self_int repeat_interleave.self_Tensor", RepeatEach},
    {"unfold.default unfold_copy.default", Unfold},
    {"diagonal.default diagonal_copy.default",
     [](C& c) -> R { return Diagonal(c.In(), c.Int("dim1"), c.Int("dim2", 1), c.Int("offset")); }},
    {"as_strided.default as_strided_copy.default", Strided},
    {"fliplr.default flipud.default",
     [](C& c) -> R {
       const Term x = c.In();
       const int axis = c.Is("fliplr") ? 1 : 0;
       return x.Sliced(axis, x.size(axis) - 1, x.size(axis), -1);
     }},
    {"reflection_pad3d.default replication_pad3d.default", PadVolume},
    {"zeros_like.default empty_like.default full_like.default new_zeros.default new_empty.default "
     "new_full.default zero.default fill.Scalar fill.Tensor empty.memory_format "
     "empty_strided.default",
     Fill<0>},
    {"ones_like.default new_ones.default", Fill<1>},
    {"eye.default eye.m", Identity},
    {"linspace.default", EvenSteps},
    {"native_dropout.default alpha_dropout.default feature_alpha_dropout.default", Dropout},
};

}  // namespace

std::span<const Definition> MovingDefinitions() { return kMoving; }

}  // namespace nforge::core::spelling
