#include "core/backend/whole_model/write_document.h"

#include <gtest/gtest.h>

#include "core/backend/whole_model/arena.h"

namespace nforge::core::whole {
namespace {

// Each of three additions has a constant of its own, and all tensors have 1,024 bytes.
litert::Document Additions() {
  litert::Document document = {.subgraphs = {{.inputs = {0}, .outputs = {6}}}};
  litert::Document::Subgraph& graph = document.subgraphs[0];
  for (int id = 0; id <= 6; ++id) {
    graph.tensors.push_back({.name = std::to_string(id),
                             .type = litert::TensorType::INT8,
                             .shape = {1, 1024},
                             .scales = {0.5F},
                             .zero_points = {id}});
    if (id % 2 == 0) continue;
    graph.tensors[id].data = SharedBytes(std::string(1024, id == 5 ? 'b' : 'a'));
    graph.operators.push_back(
        {.code = litert::Builtin::ADD, .inputs = {id - 1, id}, .outputs = {id + 1}});
  }
  return document;
}

TEST(WriteDocument, ReadsBackWithEqualConstantsSharedAndAllAligned) {
  const litert::Document document = Additions();
  const SharedBytes file = WriteDocument(document).value();
  const litert::Document::Subgraph read = litert::ReadDocument(file).value().subgraphs[0];
  ASSERT_EQ(read.tensors.size(), 7);
  for (size_t id = 0; id < read.tensors.size(); ++id) {
    const litert::Document::Tensor &got = read.tensors[id],
                                   &wanted = document.subgraphs[0].tensors[id];
    EXPECT_TRUE(got.HasQuantizationOf(wanted) && got.data.view() == wanted.data.view()) << id;
    if (got.data.size() > 0) {
      EXPECT_EQ((got.data.data() - file.data()) % 16, 0) << id;
    }
  }
  EXPECT_EQ(read.operators[2].inputs, (std::vector{4, 5}));
  EXPECT_EQ(read.tensors[1].data.data(), read.tensors[3].data.data());
}

TEST(Arena, HoldsOnlyTheTensorsThatAreAliveTogether) {
  litert::Document document = Additions();
  EXPECT_EQ(ArenaOf(document).planned_bytes, 2 * 1024);
  document.subgraphs[0].outputs.push_back(2);
  const Arena arena = ArenaOf(document);
  EXPECT_EQ(arena.planned_bytes, 3 * 1024);
  EXPECT_GT(arena.total_bytes, arena.planned_bytes);
}

}  // namespace
}  // namespace nforge::core::whole
