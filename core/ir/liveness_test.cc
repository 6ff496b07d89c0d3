#include "core/ir/liveness.h"

#include <gtest/gtest.h>

namespace nforge::core::ir {
namespace {

TEST(Liveness, CountsABufferFromItsWriteToItsLastRead) {
  Liveness liveness(4, 3);
  for (int buffer = 0; buffer < 4; ++buffer) liveness.SetBytes(buffer, 1 << buffer);
  liveness.Read(0, 0);  // An input.
  liveness.Write(1, 0);
  liveness.Write(2, 1);  // Never read.
  liveness.Read(1, 2);
  liveness.Write(3, 2);
  liveness.Read(3, 3);  // An output.
  EXPECT_EQ(liveness.BytesAtEachStep(), (std::vector<int64_t>{1 + 2, 2, 2 + 8}));
  EXPECT_FALSE(liveness[0].Overlaps(liveness[3]));
  EXPECT_TRUE(liveness[1].Overlaps(liveness[3]));
}

}  // namespace
}  // namespace nforge::core::ir
