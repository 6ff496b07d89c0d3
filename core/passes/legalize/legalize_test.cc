#include "core/passes/legalize/legalize.h"

#include <gtest/gtest.h>

#include "core/frontend/proto/import_graph.h"
#include "core/ir/text_form.h"
#include "tests/support/graph_maker.h"
#include "tests/support/program_text.h"

namespace nforge::core {
namespace {

// Each cluster's program, and then each violation as its node's operator and its code.
std::string Legalized(const std::string& file, RewriteLevel level = RewriteLevel::kAll) {
  neutron::v1::Graph message;
  EXPECT_TRUE(message.ParseFromString(file));
  const VerifiedGraph graph = VerifiedGraph::Verify(ImportGraph(message, {}).value()).value();
  Pipeline pipeline({.verify = true});
  std::vector<Violation> violations;
  const std::vector<Cluster> clusters = Legalize(graph, FoldedConstants(graph, DefaultTarget()),
                                                 DefaultTarget(), level, violations, pipeline)
                                            .value();
  std::string text;
  for (const Cluster& cluster : clusters) text += ir::ToText(cluster.program);
  for (const Violation& violation : violations)
    absl::StrAppend(&text, graph[violation.node].op, ": ", violation.rule->code, "\n");
  return text;
}

TEST(Legalize, MakesAClusterOfAnOperatorAndItsQuantize) {
  GraphMaker maker;
  EXPECT_EQ(
      Legalized(maker.Finish(maker.Quantized(maker.Unary("aten.abs.default", maker.Input())))),
      Text(R"(program quantized
    %x = input shape=1,8,8,8 quant=0.02,0 node=1
    %y = abs %x shape=1,8,8,8 quant=0.02,0 node=3
    output %y node=4)"));
}

TEST(Legalize, RewritesOnlyWhereTheLevelAllows) {
  GraphMaker maker;
  const std::string graph =
      maker.Finish(maker.Quantized(maker.Unary("aten.square.default", maker.Input())));
  EXPECT_EQ(Legalized(graph), Text(R"(program quantized
    %x = input shape=1,8,8,8 quant=0.02,0 node=1
    %y = mul %x %x shape=1,8,8,8 quant=0.02,0 node=3
    output %y node=4)"));
  EXPECT_EQ(Legalized(graph, RewriteLevel::kNone), "aten.square.default: composite_activation\n");
}

TEST(Legalize, LosesAWholeStretchToOneOperator) {
  GraphMaker maker;
  const std::string gamma = maker.Unary("aten.lgamma.default", maker.Input());
  EXPECT_EQ(Legalized(maker.Finish(maker.Quantized(maker.Unary("aten.abs.default", gamma)))),
            "aten.lgamma.default: unsupported_operator\naten.abs.default: float_neighbour\n");
}

}  // namespace
}  // namespace nforge::core
