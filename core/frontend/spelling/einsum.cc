#include "core/frontend/spelling/einsum.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "core/base/refusal.h"
#include "core/frontend/translation/movement.h"

namespace nforge::core::spelling {
namespace {

// A letter for each axis. The axes of an ellipsis have digits, which count from the last.
struct Labelled {
  Term x;
  std::string labels;

  int64_t SizeOf(char label) const { return x.size(static_cast<int64_t>(labels.find(label))); }
};

bool Has(std::string_view labels, char label) {
  return labels.find(label) != std::string_view::npos;
}

std::string SpellEllipsis(std::string_view labels, int count) {
  const std::string_view digits = "9876543210";
  Require(count >= 0 && count <= std::ssize(digits), "its equation does not fit its operands");
  return absl::StrReplaceAll(labels, {{"...", digits.substr(digits.size() - count)}});
}

Term InOrder(const Labelled& operand, std::string_view labels) {
  Permutation order;
  for (const char label : labels) {
    Require(Has(operand.labels, label), "its result has a label that no operand has");
    order.push_back(static_cast<int64_t>(operand.labels.find(label)));
  }
  return operand.x.With(Transpose(operand.x.g(), operand.x.ref(), order));
}

// Takes the diagonal of a label that repeats, and sums over those that are not `needed`.
Labelled Simplified(Labelled operand, std::string_view needed) {
  auto& [x, labels] = operand;
  for (size_t at = 0; at < labels.size();) {
    const char label = labels[at];
    if (const size_t again = labels.find(label, at + 1); again != std::string::npos) {
      x = Diagonal(x, static_cast<int64_t>(at), static_cast<int64_t>(again), 0);
      labels.erase(again, 1).erase(at, 1).push_back(label);
    } else if (Has(needed, label)) {
      ++at;
    } else {
      Shape rest = x.shape();
      rest.erase(rest.begin() + at);
      x = x.Sum({static_cast<int64_t>(at)}).Viewed(rest);
      labels.erase(at, 1);
    }
  }
  return operand;
}

Labelled Contracted(const Labelled& a, const Labelled& b, std::string_view needed) {
  std::string batch, rows, columns, summed;
  for (const char label : a.labels)
    (!Has(b.labels, label) ? rows : Has(needed, label) ? batch : summed) += label;
  for (const char label : b.labels) {
    if (!Has(a.labels, label)) columns += label;
  }
  const auto sizes = [&](std::string_view labels) {
    Shape shape;
    for (const char label : labels)
      shape.push_back(std::max(Has(a.labels, label) ? a.SizeOf(label) : 1,
                               Has(b.labels, label) ? b.SizeOf(label) : 1));
    return shape;
  };
  const auto matrices = [&](const Labelled& operand, const std::string& first,
                            const std::string& second) {
    Shape shape = {NumElements(sizes(first)), NumElements(sizes(second))};
    if (!batch.empty()) shape.insert(shape.begin(), NumElements(sizes(batch)));
    return InOrder(operand, batch + first + second)
        .Expanded(sizes(batch + first + second))
        .Viewed(shape);
  };
  const Term left = matrices(a, rows, summed), right = matrices(b, summed, columns);
  const std::string labels = batch + rows + columns;
  return {(summed.empty() ? left * right : Multiplied(left, right)).Viewed(sizes(labels)), labels};
}

}  // namespace

Term Diagonal(const Term& x, int64_t first, int64_t second, int64_t offset) {
  const int row = x.Axis(first), column = x.Axis(second);
  const int64_t height = x.size(row), width = x.size(column);
  Require(row != column && offset > -height && offset < width, "its diagonal is empty");
  const Term matrices = x.Moved(row, -1).Moved(column > row ? column - 1 : column, -1);
  Shape flat = matrices.shape();
  flat.pop_back();
  flat.back() = height * width;
  return matrices.Viewed(flat).Sliced(
      -1, offset >= 0 ? offset : -offset * width,
      offset >= 0 ? std::min(height, width - offset) : std::min(height + offset, width), width + 1);
}

Term Einsum(std::string_view equation, std::span<const Term> operands) {
  const std::string plain = absl::StrReplaceAll(equation, {{" ", ""}});
  const std::vector<std::string> sides = absl::StrSplit(plain, absl::MaxSplits("->", 1));
  const std::vector<std::string> given = absl::StrSplit(sides[0], ',');
  Require(given.size() == operands.size() && plain.size() <= 256,
          "its equation does not fit its operands");
  std::vector<Labelled> all;
  int most_unnamed = 0;
  for (size_t i = 0; i < given.size(); ++i) {
    const int unnamed =
        operands[i].rank() - static_cast<int>(std::ranges::count_if(given[i], absl::ascii_isalpha));
    most_unnamed = std::max(most_unnamed, unnamed);
    all.push_back({operands[i], SpellEllipsis(given[i], unnamed)});
    Require(std::ssize(all[i].labels) == operands[i].rank(),
            "its equation does not fit its operands");
  }
  std::string out = sides.size() == 2 ? sides[1] : "...";
  for (char label = 'A'; sides.size() == 1 && label <= 'z'; ++label) {
    if (std::ranges::count(sides[0], label) == 1) out += label;
  }
  out = SpellEllipsis(out, most_unnamed);
  const auto needed_from = [&](size_t first) {
    std::string needed = out;
    for (const Labelled& operand : std::span(all).subspan(first)) needed += operand.labels;
    return needed;
  };
  Labelled result = Simplified(all[0], needed_from(1));
  for (size_t i = 1; i < all.size(); ++i)
    result = Contracted(result, Simplified(all[i], needed_from(i + 1) + result.labels),
                        needed_from(i + 1));
  return InOrder(Simplified(result, out), out);
}

}  // namespace nforge::core::spelling
