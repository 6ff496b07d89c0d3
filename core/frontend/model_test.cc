#include "core/frontend/model.h"

#include <gtest/gtest.h>

#include "core/base/sha256.h"
#include "core/graph/limits.h"
#include "google/protobuf/json/json.h"
#include "google/protobuf/text_format.h"
#include "tests/support/graph_maker.h"

namespace nforge::core {
namespace {

neutron::v1::Graph SmallGraph() {
  GraphMaker maker;
  neutron::v1::Graph graph;
  EXPECT_TRUE(graph.ParseFromString(maker.Finish(maker.Convolution(maker.Input()))));
  return graph;
}

TEST(ReadModel, TellsAGraphsFormsApartByContent) {
  const neutron::v1::Graph graph = SmallGraph();
  std::string text, json;
  ASSERT_TRUE(google::protobuf::TextFormat::PrintToString(graph, &text));
  ASSERT_TRUE(google::protobuf::json::MessageToJsonString(graph, &json).ok());
  for (const std::string& file : {graph.SerializeAsString(), text, "\xEF\xBB\xBF" + json})
    EXPECT_EQ(ReadModel(SharedBytes(file)).value().graph->SerializeAsString(),
              graph.SerializeAsString());
}

TEST(ReadModel, LeavesALargeGraphsWeightsInItsFileAndKeepsThatAlive) {
  neutron::v1::Graph graph = SmallGraph();
  const std::string weights(kLargeFileBytes, 'w');
  graph.add_nodes()->mutable_constant()->set_data(weights);
  SharedBytes file(graph.SerializeAsString());
  const char* const place = file.data() + file.view().find("wwww");
  const Model model = ReadModel(std::exchange(file, {})).value();
  EXPECT_EQ(model.graph->nodes().rbegin()->constant().blob().sha256(), Sha256(weights));
  const SharedBytes& blob = model.blobs.at(Sha256(weights));
  EXPECT_TRUE(blob.data() == place && blob.view() == weights);
}

TEST(ReadModel, StopsAtItsLimitOfMemoryAndAtATruncatedFile) {
  const std::string file = SmallGraph().SerializeAsString();
  ReadCost cost = {.limit = 100};
  EXPECT_TRUE(
      absl::IsResourceExhausted(ReadModel(SharedBytes(file), FileForm::kAny, cost).status()));
  EXPECT_TRUE(
      absl::IsInvalidArgument(ReadModel(SharedBytes(file.substr(0, file.size() - 20))).status()));
}

}  // namespace
}  // namespace nforge::core
