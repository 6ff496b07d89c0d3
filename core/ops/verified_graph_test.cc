#include "core/ops/verified_graph.h"

#include <gtest/gtest.h>

#include "absl/strings/match.h"
#include "core/frontend/proto/import_graph.h"
#include "tests/support/graph_maker.h"

namespace nforge::core {
namespace {

// A convolution, and after it an operator that the compiler does not know.
class VerifiedGraphTest : public testing::Test {
 protected:
  static constexpr NodeId kConvolution = 5, kUnknown = 8;

  VerifiedGraphTest() {
    GraphMaker maker;
    EXPECT_TRUE(message_.ParseFromString(
        maker.Finish(maker.Unary("custom.unknown.default", maker.Convolution(maker.Input())))));
  }

  absl::StatusOr<VerifiedGraph> Verify() const {
    return VerifiedGraph::Verify(ImportGraph(message_, {}).value());
  }

  neutron::v1::Graph message_;
};

TEST_F(VerifiedGraphTest, KnowsWhatComputesAndHowMuch) {
  const VerifiedGraph graph = Verify().value();
  for (NodeId id = 0; id < graph.size(); ++id)
    EXPECT_EQ(graph.IsComputing(id), id == kConvolution || id == kUnknown) << id;
  EXPECT_EQ(graph.op(kUnknown), nullptr);
  EXPECT_EQ(graph.Macs(kConvolution), 8 * 8 * GraphMaker::kChannels * GraphMaker::kChannels);
}

TEST_F(VerifiedGraphTest, NamesTheNodeWhoseShapeIsNotItsOperators) {
  message_.mutable_nodes(kConvolution)->mutable_results(0)->set_shape(2, 7);
  const absl::Status status = Verify().status();
  EXPECT_TRUE(absl::StrContains(status.message(), "'node_6' (aten.conv2d.default)")) << status;
}

TEST_F(VerifiedGraphTest, NamesAnArgumentThatTheOperatorLacks) {
  neutron::v1::Argument& extra =
      *message_.mutable_nodes(kConvolution)->mutable_call()->add_arguments();
  extra.set_name("strides");
  extra.mutable_value()->set_integer(1);
  const absl::Status status = Verify().status();
  EXPECT_TRUE(absl::StrContains(status.message(), "strides")) << status;
}

}  // namespace
}  // namespace nforge::core
