#include "core/driver/validation.h"

#include <algorithm>
#include <array>
#include <random>

#include "core/base/sha256.h"
#include "core/driver/compiler.h"
#include "core/frontend/translation/layers.h"
#include "gtest/gtest.h"

namespace nforge::core {
namespace {

std::vector<double> Gaussian(int64_t count, std::mt19937& random, double deviation) {
  std::vector<double> values(count);
  for (double& value : values) value = std::normal_distribution(0.0, deviation)(random);
  return values;
}

// Five linear layers, and samples for them.
Model ChainWithSamples(neutron::v1::CompileOptions& options) {
  std::mt19937 random(1);
  GraphWriter g;
  const auto rounded = [&g](Ref x) {
    return g.Dequantize(g.Quantize(x, {.scale = 0.03F}), {.scale = 0.03F});
  };
  Ref x = rounded(g.Input(DataType::kFloat32, {1, 32}));
  for (int layer = 0; layer < 5; ++layer)
    x = rounded(Linear(
        g, x,
        g.Constant(
            ir::Constant::FromReals({32, 32}, Gaussian(1024, random, 0.17)).QuantizedPerChannel(0)),
        {}));
  Model model = {
      std::make_shared<const neutron::v1::Graph>(std::move(g).Finish(std::array{x}).graph)};
  const SharedBytes samples(
      NpyHeader(DataType::kFloat32, {8, 32}) +
      std::string(ir::Constant::FromReals({256}, Gaussian(256, random, 1)).RowMajor().view()));
  options.mutable_validation()->mutable_blob()->set_sha256(Sha256(samples.view()));
  options.mutable_validation()->mutable_blob()->set_size(samples.size());
  model.blobs[options.validation().blob().sha256()] = samples;
  return model;
}

TEST(Validation, FindsTheLayerWhoseWeightsWereCorruptedInTheFile) {
  neutron::v1::CompileOptions options;
  options.set_tflite(true);
  const Model model = ChainWithSamples(options);
  absl::StatusOr<CompileResult> result = Compile(model, options);
  ASSERT_TRUE(result.ok()) << result.status();
  EXPECT_EQ(result->report.accuracy().outputs(0).max_error(), 0);
  const SharedBytes written =
      std::ranges::find(result->artifacts, "model.tflite", &Artifact::name)->data;
  const absl::StatusOr<litert::Document> document = litert::ReadDocument(written);
  std::vector<std::string> layers;
  for (const neutron::v1::Node& node : model.graph->nodes()) {
    if (node.call().op() == "aten.linear.default") layers.push_back(node.name());
  }
  size_t layer = 0;
  for (const litert::Document::Operator& op : document->subgraphs[0].operators) {
    if (op.inputs.size() != 3) continue;
    std::string file(written.view());
    const SharedBytes& weights = document->subgraphs[0].tensors[op.inputs[1]].data;
    std::fill_n(file.begin() + (weights.data() - written.data()), 64, 0);
    Pipeline pipeline;
    const SharedBytes corrupted(std::move(file));
    ASSERT_TRUE((*Validation::Create(model, options, pipeline))
                    ->Measure(*ReadBack(corrupted, result->report), nullptr, pipeline, *result)
                    .ok());
    EXPECT_LT(result->report.accuracy().outputs(0).snr_db(), 25);
    ASSERT_EQ(result->report.accuracy().worst_layers_size(), 1);
    EXPECT_EQ(result->report.accuracy().worst_layers(0).node(), layers.at(layer++));
  }
  EXPECT_EQ(layer, 5);
}

}  // namespace

}  // namespace nforge::core
