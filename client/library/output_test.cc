#include "client/library/output.h"

#include <gtest/gtest.h>

namespace nforge {
namespace {

TEST(WriteOutput, RefusesNamesThatCouldLeaveTheFolder) {
  const std::filesystem::path root = std::filesystem::path(testing::TempDir()) / "unsafe";
  for (const char* name : {"../escaped", "a/b", "..", "", "manifest.json", ".hidden"}) {
    CompileResult result;
    result.artifacts = {{"fine.tflite", {}}, {name, {}}};
    EXPECT_TRUE(absl::IsInternal(WriteOutput(result, root / "out"))) << name;
    EXPECT_TRUE(std::filesystem::is_empty(root / "out"));
    EXPECT_FALSE(std::filesystem::exists(root / "escaped"));
  }
}

}  // namespace
}  // namespace nforge
