#include <algorithm>
#include <vector>

#include "core/base/refusal.h"
#include "core/frontend/onnx/source_node.h"
#include "core/frontend/spelling/indexing.h"

namespace nforge::core::onnx {
namespace {

using spelling::Indices;
using spelling::Merge;
using spelling::Term;

Merge MergeOf(const SourceNode& node) {
  const std::string_view name = node.Text("reduction", "none");
  return name == "none"  ? Merge::kReplace
         : name == "add" ? Merge::kAdd
         : name == "mul" ? Merge::kMultiply
         : name == "max" ? Merge::kMax
                         : Merge::kMin;
}

// Input 1 has lists of coordinates for x's axes from `first` on. Returns x with all axes up to
// those as one, and the places in that.
std::pair<Term, Indices> ReadCoordinates(const SourceNode& node, int first) {
  const Term x = node.Needed(0);
  const Indices given = node.Indices(1);
  const Shape in = x.shape(), lists = given.term.shape();
  const int64_t count = given.term.size(-1), each = given.term.count() / count;
  Require(first >= 0 && first < Rank(lists) && first + count <= x.rank() &&
              std::ranges::equal(std::span(in).first(first), std::span(lists).first(first)),
          "its indices do not fit its input");
  const int64_t batch = Product(in, 0, first);
  std::vector<Indices> axes = {
      {x.Counting(DataType::kInt64, {batch, 1}), IdentityPermutation(static_cast<int>(batch))}};
  Shape lengths = {batch};
  for (int64_t i = 0; i < count; ++i) {
    Indices& axis = axes.emplace_back(given.term.Sliced(-1, i, 1).Viewed({batch, each / batch}));
    if (given.known) axis.known.emplace();
    for (int64_t at = 0; given.known && at < each; ++at)
      axis.known->push_back((*given.known)[at * count + i]);
    lengths.push_back(in[first + i]);
  }
  return {x.Viewed({NumElements(lengths), x.count() / NumElements(lengths)}),
          spelling::Flattened(axes, lengths)};
}

void TranslateGatherNd(SourceNode& node) {
  const int first = static_cast<int>(node.Int("batch_dims", 0));
  const auto [rows, places] = ReadCoordinates(node, first);
  const Shape in = node.ShapeOf(0);
  Shape out = node.ShapeOf(1);
  const int64_t count = out.back();
  out.pop_back();
  out.insert(out.end(), in.begin() + first + count, in.end());
  node.Out(spelling::RowsOf(rows, 0, places).Viewed(out));
}

void TranslateScatterNd(SourceNode& node) {
  const auto [rows, places] = ReadCoordinates(node, 0);
  node.Out(spelling::WithRows(rows, 0, places,
                              node.Needed(2).Viewed({places.term.count(), rows.size(1)}),
                              MergeOf(node))
               .Viewed(node.ShapeOf(0)));
}

void TranslateTopK(SourceNode& node) {
  const auto count =
      node.Has(1) ? static_cast<int64_t>(std::min(node.Scalar(1), 1e9)) : node.Int("k", 0);
  for (const Term& result :
       spelling::TopK(node.Needed(0), node.Int("axis", -1), count, node.Int("largest", 1) != 0))
    node.Out(result);
  node.outputs.back().is_index = true;
}

void TranslateOneHot(SourceNode& node) {
  const Term x = node.Needed(0).As(DataType::kInt64), values = node.Needed(2);
  const auto depth = static_cast<int64_t>(std::clamp(node.Scalar(1), 0.0, 1e9));
  Shape column = x.shape();
  column.push_back(1);
  const Term hits = spelling::Compare("eq", spelling::FromStart({x}, depth).term.Viewed(column),
                                      x.Counting(DataType::kInt64, {depth}));
  node.Out(spelling::Where(hits, values.Sliced(0, 1, 1), values.Sliced(0, 0, 1))
               .Moved(-1, node.Int("axis", -1)));
}

void TranslateTrilu(SourceNode& node) {
  const Term x = node.Needed(0), rows = x.Counting(DataType::kInt64, {x.size(-2), 1}) +
                                        (node.Has(1) ? node.Scalar(1) : 0);
  node.Out(spelling::Where(spelling::Compare(node.Int("upper", 1) != 0 ? "ge" : "le",
                                             x.Counting(DataType::kInt64, {x.size(-1)}), rows),
                           x, 0)
               .As(x.type()));
}

constexpr Translator kIndexingOperators[] = {
    {"GatherND", TranslateGatherNd},
    {"ScatterND", TranslateScatterNd},
    {"ScatterElements Scatter",
     [](SourceNode& n) {
       const Term x = n.Needed(0);
       const Indices places = n.Indices(1);
       n.Out(spelling::WithElements(x, n.Int("axis", 0), places, n.Needed(2), MergeOf(n)));
     }},
    {"TopK", TranslateTopK},
    {"OneHot", TranslateOneHot},
    {"Trilu", TranslateTrilu},
};

}  // namespace

std::span<const Translator> IndexingOperators() { return kIndexingOperators; }

}  // namespace nforge::core::onnx
