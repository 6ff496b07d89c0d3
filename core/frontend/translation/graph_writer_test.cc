#include "core/frontend/translation/graph_writer.h"

#include <gtest/gtest.h>

#include <array>

#include "core/frontend/translation/layers.h"
#include "core/frontend/translation/movement.h"

namespace nforge::core {
namespace {

TEST(GraphWriter, DropsWhatNoOutputNeedsAndGivesAnOperatorOneLeader) {
  GraphWriter g;
  const Ref x = g.Input(DataType::kFloat32, {2, 3});
  g.Begin("unused", "Tanh", 0);
  Unary(g, "tanh", x);
  g.Begin("layer", "Swish", 1);
  const Ref y = Binary(g, "mul.Tensor", x, Unary(g, "sigmoid", x));
  const Translation translation = std::move(g).Finish(std::array{y});
  ASSERT_EQ(translation.graph.nodes_size(), 3);
  for (const int id : {1, 2})
    EXPECT_EQ(std::pair(translation.sources[id].name, translation.sources[id].leader),
              std::pair(std::string("layer"), 2));
}

TEST(GraphWriter, CopiesNoLargeConstantEvenIfItIsTransposed) {
  const SharedBytes weights(std::string(size_t{512} * 256, '\1'));
  GraphWriter g(GraphWriter::kInBlobs);
  const Ref x = g.Constant(ir::Constant(DataType::kInt8, {512, 256}, weights).Transposed({1, 0}));
  EXPECT_EQ(g.shape(x), (Shape{256, 512}));
  const Translation translation = std::move(g).Finish(std::array{x});
  EXPECT_EQ(translation.blobs.at(translation.graph.nodes(0).constant().blob().sha256()).data(),
            weights.data());
}

TEST(Window, SamePaddingPutsTheOddElementWhereItIsTold) {
  for (const bool goes_after : {true, false}) {
    Window window = Window::Of({3, 3}, {2, 1}, {});
    window.PadAsSame({1, 1, 6, 6}, goes_after);
    EXPECT_EQ(window.before, (Dims{goes_after ? 0 : 1, 1}));
    EXPECT_EQ(window.after, (Dims{goes_after ? 1 : 0, 1}));
  }
}

TEST(Span, CountsAsPythonDoes) {
  const auto of = [](int64_t begin, int64_t end, int64_t step) {
    const Span span = Span::Of(begin, end, step, 10);
    return Dims{span.start, span.count};
  };
  EXPECT_EQ(of(-3, 100, 1), (Dims{7, 3}));
  EXPECT_EQ(of(1, -1, 3), (Dims{1, 3}));
  EXPECT_EQ(of(100, -100, -4), (Dims{9, 3}));
  EXPECT_EQ(of(5, 2, 1)[1], 0);
}

}  // namespace
}  // namespace nforge::core
