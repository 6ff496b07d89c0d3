#include "core/driver/recovery.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "core/driver/options.h"
#include "core/litert/read_model.h"
#include "tests/support/graph_maker.h"

namespace nforge::core {
namespace {

using Refuses = bool (*)(const std::vector<std::string>& builtins);

struct Outcome {
  // Positions in the chain.
  std::vector<int> blamed;
  int runs = 0;
};

// Searches a chain of operators, with a converter that says only yes or no.
Outcome Search(const std::vector<std::string_view>& chain, Refuses refuses,
               Conversion::Outcome failure = Conversion::kRejected) {
  GraphMaker maker;
  std::string x = maker.Input();
  for (const std::string_view op : chain) x = maker.Quantized(maker.Unary(op, x));
  const Model model = ReadModel(SharedBytes(maker.Finish(x))).value();
  Pipeline pipeline({.verify = true});
  GraphStorage storage;
  const VerifiedGraph graph = LoadGraph(model, {}, storage, pipeline).value();
  const neutron::v1::CompileOptions options = NormalizeOptions({}, false).value();

  ConversionLedger ledger;
  Recovery recovery(graph, options, ledger);
  recovery.Suspect(MakePlan(graph, options, {}, pipeline).value(), 0, {failure});
  Outcome outcome;
  while (recovery.Search(pipeline).ok() && !ledger.wanted().empty()) {
    std::vector<Conversion> conversions;
    for (const SharedBytes& wanted : ledger.wanted()) {
      const litert::ModelView view = litert::ReadModel(wanted.view()).value();
      std::vector<std::string> builtins(view.operators.size());
      std::ranges::transform(view.operators, builtins.begin(), &litert::ModelView::Operator::name);
      conversions.push_back({refuses(builtins) ? failure : Conversion::kConverted});
      ++outcome.runs;
    }
    ledger.Record(std::move(conversions));
  }
  // The input takes three nodes, and so does each operator.
  for (const Violation& violation : recovery.blamed())
    outcome.blamed.push_back(violation.node / 3 - 1);
  std::ranges::sort(outcome.blamed);
  return outcome;
}

bool HasExp(const std::vector<std::string>& builtins) {
  return std::ranges::count(builtins, "EXP") > 0;
}

TEST(Recovery, FindsEachBadOperatorByHalving) {
  std::vector<std::string_view> chain(16, "aten.abs.default");
  chain[11] = "aten.exp.default";
  const Outcome one = Search(chain, HasExp);
  EXPECT_EQ(one.blamed, std::vector{11});
  EXPECT_EQ(one.runs, 8);
  chain[2] = "aten.exp.default";
  EXPECT_EQ(Search(chain, HasExp).blamed, (std::vector{2, 11}));
}

TEST(Recovery, SeparatesHalvesThatConvertAlone) {
  const std::vector<std::string_view> chain(8, "aten.abs.default");
  EXPECT_EQ(
      Search(chain, [](const std::vector<std::string>& builtins) { return builtins.size() > 4; })
          .blamed,
      std::vector{4});
}

TEST(Recovery, GivesUpSoonerOnAConverterThatHangs) {
  const std::vector<std::string_view> chain(128, "aten.exp.default");
  const Outcome refused = Search(chain, HasExp),
                hung = Search(chain, HasExp, Conversion::kTimedOut);
  EXPECT_EQ(refused.blamed.size(), chain.size());
  EXPECT_EQ(hung.blamed.size(), chain.size());
  EXPECT_LE(refused.runs, Recovery::kMaxEffort);
  EXPECT_LT(hung.runs, refused.runs / 2);
}

}  // namespace
}  // namespace nforge::core
