#include "server/cache/disk_cache.h"

#include <gtest/gtest.h>

#include <fstream>
#include <sstream>

#include "absl/strings/escaping.h"
#include "server/cache/entry.h"

namespace nforge {
namespace {

namespace fs = std::filesystem;

CompileResult SmallResult() {
  CompileResult result;
  result.report.set_target("imxrt700");
  result.artifacts = {{"a.tflite", SharedBytes(std::string("model"))}, {"empty", {}}};
  return result;
}

std::string Encode(std::string_view key) {
  const CompileResult result = SmallResult();
  const EncodedEntry entry(key, result);
  std::string bytes;
  for (const std::string_view piece : entry.pieces()) bytes += piece;
  return bytes;
}

TEST(Entry, Version1StaysReadable) {
  std::string bytes;
  ASSERT_TRUE(absl::HexStringToBytes(
      "4e464341434845000100000000000000adedc41ee2f92881e32fe856df345e906661b44965323c11"
      "5004287e6220c1a705000000000000000a0000000000000008000000000000000500000000000000"
      "050000000000000000000000000000001a08696d787274373030612e74666c6974656d6f64656c65"
      "6d707479",
      &bytes));
  const absl::StatusOr<CompileResult> result = DecodeEntry("abcd", SharedBytes(bytes));
  ASSERT_TRUE(result.ok());
  EXPECT_EQ(result->report.target(), "imxrt700");
  ASSERT_EQ(result->artifacts.size(), 2);
  EXPECT_EQ(result->artifacts[0].name, "a.tflite");
  EXPECT_EQ(result->artifacts[0].data.view(), "model");
  EXPECT_EQ(Encode("abcd"), bytes);
}

TEST(Entry, NoticesEveryFlipAndTruncation) {
  const std::string good = Encode("abcd");
  for (size_t i = 0; i < good.size(); ++i) {
    std::string flipped = good;
    flipped[i] ^= 1;
    EXPECT_TRUE(absl::IsDataLoss(DecodeEntry("abcd", SharedBytes(flipped)).status())) << i;
    EXPECT_TRUE(absl::IsDataLoss(DecodeEntry("abcd", SharedBytes(good.substr(0, i))).status()))
        << i;
  }
  EXPECT_TRUE(absl::IsDataLoss(DecodeEntry("abce", SharedBytes(good)).status()));
}

TEST(DiskCache, SurvivesBeingEmptied) {
  const fs::path folder = fs::path(testing::TempDir()) / "emptied";
  const absl::StatusOr<DiskCache> cache = DiskCache::Open(folder);
  ASSERT_TRUE(cache.ok());
  ASSERT_TRUE(cache->Store("abcd", SmallResult()).ok());
  fs::remove_all(folder);
  EXPECT_TRUE(absl::IsNotFound(cache->Load("abcd").status()));
  EXPECT_TRUE(cache->Store("abcd", SmallResult()).ok());
  EXPECT_TRUE(cache->Load("abcd").ok());
}

TEST(DiskCache, RemovesOnlyOldTemporaryFiles) {
  const fs::path folder = fs::path(testing::TempDir()) / "abandoned", temporary = folder / "v1/tmp";
  fs::create_directories(temporary);
  for (const char* name : {"old", "young"}) std::ofstream(temporary / name) << "half an entry";
  fs::last_write_time(temporary / "old", fs::file_time_type::clock::now() - std::chrono::hours(2));
  ASSERT_TRUE(DiskCache::Open(folder).ok());
  EXPECT_FALSE(fs::exists(temporary / "old"));
  EXPECT_TRUE(fs::exists(temporary / "young"));
}

}  // namespace
}  // namespace nforge
