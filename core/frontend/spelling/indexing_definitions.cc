#include <algorithm>

#include "core/base/refusal.h"
#include "core/frontend/spelling/definition.h"
#include "core/frontend/translation/movement.h"

namespace nforge::core::spelling {
namespace {

using C = SpelledCall;
using R = Results;

R PutSlice(C& c) {
  const Term x = c.In();
  const int axis = x.Axis(c.Int("dim"));
  if (c.Is("select_scatter")) {
    const int64_t index = c.Int("index");
    return WithSlice(x, axis, index < 0 ? index + x.size(axis) : index, 1,
                     c.In("src").Viewed(With(x.shape(), axis, 1)));
  }
  const Span span =
      Span::Of(c.Int("start"), c.Int("end", INT32_MAX), c.Int("step", 1), x.size(axis));
  return span.count == 0 ? x : WithSlice(x, axis, span.start, c.Int("step", 1), c.In("src"));
}

R PutRows(C& c) {
  const Term x = c.In();
  const Indices places = FromStart(c.IndicesIn(c.Get("index")), x.size(c.Int("dim")));
  return WithRows(x, c.Int("dim"), places,
                  c.Is("index_fill") ? c.In("value") : Scaled(c.In("source"), c.Real("alpha", 1)),
                  c.Is("index_add") ? Merge::kAdd : Merge::kReplace);
}

R PutAtIndices(C& c) {
  const Term x = c.In(), values = c.In("values");
  const std::span<const Value> given = c.Get("indices").items;
  const auto is_given = [](const Value& value) { return value.kind == Value::kNode; };
  const int first = static_cast<int>(std::ranges::find_if(given, is_given) - given.begin()),
            end = first + static_cast<int>(std::ranges::count_if(given, is_given));
  Require(first < end && end <= x.rank(), "its indices do not fit its input");
  std::vector<Indices> indices;
  for (const Value& index : given.subspan(first, end - first)) {
    Require(is_given(index), "its indices are for axes that lie apart");
    indices.push_back(c.IndicesIn(index));
  }
  const Shape in = x.shape();
  const Merge merge = c.Int("accumulate") != 0 ? Merge::kAdd : Merge::kReplace;
  if (const Term& mask = indices[0].term; mask.type() == DataType::kBool) {
    Require(indices.size() == 1 && values.count() == 1,
            "it writes several values where a mask says");
    Shape aligned = PadToRank(mask.shape(), first + mask.rank());
    aligned.resize(in.size(), 1);
    return Where(mask.Viewed(aligned),
                 merge == Merge::kAdd ? x + values.Viewed({}) : values.Viewed({}), x);
  }
  const Indices places = Flattened(indices, {in.begin() + first, in.begin() + end});
  Shape all(in.begin(), in.begin() + first);
  for (const int64_t size : places.term.shape()) all.push_back(size);
  all.insert(all.end(), in.begin() + end, in.end());
  const Shape rows = {Product(in, 0, first), Product(in, first, end), Product(in, end, Rank(in))};
  const Term whole = values.count() == NumElements(all) ? values : values.Expanded(all);
  return WithRows(x.Viewed(rows), 1, places, whole.Viewed(With(rows, 1, places.term.count())),
                  merge);
}

R Scatter(C& c) {
  const std::string_view name = c.Is("scatter_add") ? "sum" : c.Get("reduce").text;
  Term x = c.In();
  const Term values = c.In(c.Has("src") ? "src" : "value");
  const Indices places = c.IndicesIn(c.Get("index"));
  const auto put = [&](const Term& into, const Term& added, Merge merge) {
    return WithElements(into, c.Int("dim"), places, added, merge);
  };
  if (name.empty()) return put(x, values, Merge::kReplace);
  const Merge merge = name == "amax"                         ? Merge::kMax
                      : name == "amin"                       ? Merge::kMin
                      : name == "prod" || name == "multiply" ? Merge::kMultiply
                                                             : Merge::kAdd;
  const bool counts_old = c.Int("include_self", 1) != 0;
  if (!counts_old)
    x = put(x.Real(),
            x.Real().Number(merge == Merge::kMax   ? -ir::kInfinity
                            : merge == Merge::kMin ? ir::kInfinity
                            : merge == Merge::kAdd ? 0
                                                   : 1),
            Merge::kReplace);
  const Term merged = put(x, values, merge);
  if (name != "mean") return merged;
  Require(IsFloat(c.out().type), "it averages integers");
  return merged /
         put(x.Filled(DataType::kFloat32, x.shape(), counts_old ? 1 : 0), x.Number(1), Merge::kAdd)
             .Clamped(1, ir::kInfinity);
}

R MaskedScatter(C& c) {
  const Term x = c.In(), mask = c.In("mask").Expanded(x.shape()), source = c.In("source");
  const Term flags = mask.Real().Viewed({x.count()});
  const Term taken =
      x.With(x.g().Call("aten.cumsum.default", {{"self", flags.ref()}, {"dim", int64_t{0}}},
                        flags.type(), flags.shape()));
  const Term places = (taken - 1).Clamped(0, static_cast<double>(source.count() - 1));
  return Where(mask, source.Viewed({source.count()}).Picked(0, places).Viewed(x.shape()), x);
}

R TakeAlong(C& c) {
  const Term x = c.In();
  const Indices places = c.IndicesIn(c.Get(c.Is("take") ? "index" : "indices"));
  if (!c.Has("dim")) return RowsOf(x.Viewed({x.count()}), 0, FromStart(places, x.count()));
  const int axis = x.Axis(c.Int("dim"));
  Require(Rank(c.out().shape) == x.rank(), "its indices have another rank than its input");
  const Term table = x.Expanded(With(c.out().shape, axis, x.size(axis)));
  return table.Gathered(axis, places.term.Expanded(c.out().shape));
}

R OneHot(C& c) {
  const Term x = c.In(), column = x.Viewed({x.count(), 1});
  return Compare("eq", column,
                 x.Counting(DataType::kInt64, {NumElements(c.out().shape) / x.count()}));
}

R Sort(C& c) {
  const Term x = c.In();
  const std::vector<Term> sorted =
      TopK(x, c.Int("dim", -1), x.size(c.Int("dim", -1)), c.Int("descending") != 0);
  return c.Is("argsort") ? R(sorted[1]) : R(sorted);
}

R Triangle(C& c) {
  const Term x = c.In(), rows = x.Counting(DataType::kInt64, {x.size(-2), 1}) + c.Real("diagonal");
  return Where(
      Compare(c.Is("triu") ? "ge" : "le", x.Counting(DataType::kInt64, {x.size(-1)}), rows), x, 0);
}

// Each bag is a row of a matrix that says which of the indices it has.
R EmbeddingBags(C& c) {
  const Term table = c.In("weight"), indices = c.In("indices"), offsets = c.In("offsets");
  Require(c.Int("mode") <= 1 && c.Int("padding_idx", -1) < 0 && !c.out().shape.empty(),
          "it takes maxima, or has a padding index");
  const int64_t bags = c.out().shape[0], count = indices.count();
  const Term bounds =
      Joined(std::vector{offsets.As(DataType::kInt64),
                         table.Filled(DataType::kInt64, {1}, static_cast<double>(count))},
             0);
  const auto is_from = [&](int64_t first) {
    const Term starts = bounds.Sliced(0, first, bags).Viewed({bags, 1});
    return Compare("ge", table.Counting(DataType::kInt64, {count}), starts).Real();
  };
  const Term begun = is_from(0);
  Term weights = begun - is_from(1);
  if (c.Int("mode") == 1) weights = weights / weights.Sum({1}).Clamped(1, ir::kInfinity);
  if (c.Has("per_sample_weights")) weights = weights * c.In("per_sample_weights");
  return Multiplied(weights, table.Picked(0, indices));
}

constexpr Definition kIndexing[] = {
    {"slice_scatter.default select_scatter.default", PutSlice},
    {"index_copy.default index_add.default index_fill.int_Scalar index_fill.int_Tensor", PutRows},
    {"index_put.default _unsafe_index_put.default", PutAtIndices},
    {"scatter.src scatter.value scatter.reduce scatter.value_reduce scatter_add.default "
     "scatter_reduce.two",
     Scatter},
    {"masked_scatter.default", MaskedScatter},
    {"masked_fill.Tensor",
     [](C& c) -> R {
       const Term x = c.In(), mask = c.In("mask");
       return Where(mask, c.In("value").As(x.type()), x);
     }},
    {"take.default take_along_dim.default", TakeAlong},
    {"one_hot.default", OneHot},
    {"sort.default sort.stable argsort.default argsort.stable", Sort},
    {"triu.default tril.default", Triangle},
    {"embedding_bag.default embedding_bag.padding_idx _embedding_bag.default "
     "_embedding_bag_forward_only.default",
     EmbeddingBags},
};

}  // namespace

std::span<const Definition> IndexingDefinitions() { return kIndexing; }

}  // namespace nforge::core::spelling
