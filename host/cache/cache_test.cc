#include "host/cache/cache.h"

#include <gtest/gtest.h>

#include <atomic>
#include <fstream>
#include <random>
#include <thread>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "host/cache/claims.h"
#include "host/files/files.h"

namespace nforge::host {
namespace {

namespace fs = std::filesystem;

// Each name has one right record, so that any other is seen to be wrong.
Record RecordFor(int name, size_t bytes = 4000) {
  std::mt19937 random(name);
  std::string data(bytes, '\0');
  for (char& byte : data) byte = static_cast<char>(random());
  return {SharedBytes(absl::StrCat(name)), SharedBytes(), SharedBytes(std::move(data))};
}

class Counts : public Observer {
 public:
  void OnCacheError(const absl::Status& error) override {
    ++(absl::IsDataLoss(error) ? damaged : failed);
  }

  std::atomic<int> damaged = 0;
  std::atomic<int> failed = 0;
};

class CacheTest : public testing::Test {
 protected:
  void TearDown() override { fs::remove_all(folder_); }

  std::unique_ptr<Cache> Open(int64_t disk_bytes, int64_t memory_bytes = 0,
                              FileSystem& files = FileSystem::Real()) {
    return *Cache::Open({disk_bytes > 0 ? folder_ : "", disk_bytes, memory_bytes}, counts_, files);
  }

  static Record Put(Cache& cache, int name) {
    return cache.Put({"result", "a", absl::StrCat(name)}, RecordFor(name));
  }

  // Fails the test if the record is there and wrong.
  static bool Has(Cache& cache, int name) {
    const std::optional<Record> record = cache.Get({"result", "a", absl::StrCat(name)});
    if (record) {
      EXPECT_TRUE(
          std::ranges::equal(*record, RecordFor(name), {}, &SharedBytes::view, &SharedBytes::view))
          << name;
    }
    return record.has_value();
  }

  std::vector<FileSystem::File> Files() const {
    std::vector<FileSystem::File> files;
    FileSystem::Real().List(folder_ / "v1", [&files](FileSystem::File file) {
      return files.push_back(std::move(file)), true;
    });
    return files;
  }

  int64_t BytesOnDisk() const {
    int64_t total = 0;
    for (const FileSystem::File& file : Files()) total += (file.bytes + 4095) / 4096 * 4096;
    return total;
  }

  const fs::path folder_ = fs::path(testing::TempDir()) / RandomName();
  Counts counts_;
};

TEST_F(CacheTest, TenantsAndKindsDoNotMix) {
  const auto cache = Open(1 << 20, 1 << 20);
  cache->Put({"result", "ab", "c"}, RecordFor(1));
  EXPECT_TRUE(cache->Get({"result", "ab", "c"}));
  EXPECT_FALSE(cache->Get({"result", "a", "bc"}));
  EXPECT_FALSE(cache->Get({"blob", "ab", "c"}));
  EXPECT_FALSE(cache->Remove({"result", "x", "c"}).value());
  EXPECT_TRUE(cache->Remove({"result", "ab", "c"}).value());
  EXPECT_FALSE(cache->Get({"result", "ab", "c"}));
}

// These bytes must stay readable in every later release.
TEST_F(CacheTest, ReadsFormatVersion1) {
  const CacheName name = {"blob", "default", "x"};
  ASSERT_EQ(name.Key(), "2b0c52bcd3510ba19f77ea569cf6459f560e3c35b448b98053dd8426e2cc2d3e");
  fs::create_directories(folder_ / "v1" / name.Key().substr(0, 2));
  std::string entry;
  ASSERT_TRUE(
      absl::HexStringToBytes("4e464341434845000100000000000000a8fe290228cd92e63d82625f45b8c995728f"
                             "78834faef9b1689618893852351b010000000000000004000000000000006b657074",
                             &entry));
  std::ofstream(folder_ / "v1" / name.Key().substr(0, 2) / name.Key()) << entry;
  EXPECT_EQ(Open(1 << 20)->Get(name).value_or(Record(1))[0].view(), "kept");
}

class EachTier : public CacheTest, public testing::WithParamInterface<bool> {
 protected:
  static constexpr int64_t kLimit = 80'000;
  std::unique_ptr<Cache> OpenTier() { return GetParam() ? Open(kLimit) : Open(0, kLimit); }
};

INSTANTIATE_TEST_SUITE_P(OnDisk, EachTier, testing::Bool());

TEST_P(EachTier, EvictsTheLeastRecentlyUsed) {
  const auto cache = OpenTier();
  for (int name = 0; name < 100; ++name) {
    Put(*cache, name);
    ASSERT_TRUE(Has(*cache, 0));
    ASSERT_LE(BytesOnDisk() + cache->memory_bytes(), kLimit);
  }
  for (int name = 1; name < 80; ++name) EXPECT_FALSE(Has(*cache, name));
  for (int name = 88; name < 100; ++name) EXPECT_TRUE(Has(*cache, name));
}

TEST_P(EachTier, KeepsAnEntryThatIsBeingSent) {
  const auto cache = OpenTier();
  SharedBytes sending = Put(*cache, 0)[2];
  for (int name = 1; name < 100; ++name) Put(*cache, name);
  sending = {};
  EXPECT_TRUE(Has(*cache, 0));
}

TEST_P(EachTier, HoldsItsLimitWhenAllEntriesAreInUse) {
  const auto cache = OpenTier();
  std::vector<Record> held(50);
  for (int name = 0; name < 50; ++name) held[name] = Put(*cache, name);
  cache->Put({"blob", "a", "huge"}, RecordFor(0, kLimit));
  EXPECT_LE(BytesOnDisk() + cache->memory_bytes(), kLimit);
}

TEST_F(CacheTest, AHitInMemoryKeepsTheEntryOnDisk) {
  const auto cache = Open(80'000, 1 << 20);
  for (int name = 0; name < 100; ++name) {
    Put(*cache, name);
    Has(*cache, 0);
  }
  EXPECT_TRUE(Has(*Open(80'000), 0));
}

TEST_F(CacheTest, OpeningListsNothing) {
  class NoListing : public FileSystem {
    void List(const Path& /*folder*/, const std::function<bool(File)>& /*visit*/) override {
      FAIL();
    }
  } files;
  Put(*Open(1 << 20), 1);
  const auto cache = Open(1 << 20, 0, files);
  EXPECT_TRUE(Has(*cache, 1));
  Put(*cache, 2);
  EXPECT_EQ(cache->disk()->bytes(), BytesOnDisk());
}

TEST_F(CacheTest, ASweepMendsTheCountAndObeysANewLimit) {
  class Later : public FileSystem {
    int64_t Now() override {
      return FileSystem::Now() + std::chrono::nanoseconds(std::chrono::hours(1)).count();
    }
  } later;
  for (int name = 0; name < 50; ++name) Put(*Open(1 << 20), name);
  fs::remove(folder_ / "v1/usage");
  std::ofstream(folder_ / "v1/tmp/abandoned") << "half";
  const auto cache = Open(40'000, 0, later);
  ASSERT_TRUE(cache->disk()->Sweep());
  EXPECT_LE(BytesOnDisk(), 40'000);
  EXPECT_EQ(cache->disk()->bytes(), BytesOnDisk());
  EXPECT_TRUE(fs::is_empty(folder_ / "v1/tmp"));
  EXPECT_TRUE(Has(*cache, 49));
}

TEST_F(CacheTest, RandomDamageIsACountedMiss) {
  const auto cache = Open(1 << 30);
  std::mt19937 random(1);
  constexpr int kRounds = 3000;
  for (int round = 0; round < kRounds; ++round) {
    Put(*cache, 7);
    const fs::path path = Files().at(0).path;
    std::string bytes(ReadFile(path, 1 << 20)->view());
    // Half of them in the header.
    const size_t at = random() % (round % 2 == 0 ? bytes.size() : 80);
    if (round % 3 == 0) bytes.resize(at);
    if (round % 3 == 1) bytes[at] = static_cast<char>(bytes[at] ^ (1 << (random() % 8)));
    if (round % 3 == 2) bytes.insert(at, 1, '\0');
    std::ofstream(path) << bytes;
    ASSERT_FALSE(Has(*cache, 7));
  }
  EXPECT_EQ(counts_.damaged, kRounds);
}

TEST_F(CacheTest, AnEntryIsValidUnderItsOwnKeyOnly) {
  const auto cache = Open(1 << 20);
  Put(*cache, 1);
  Put(*cache, 2);
  fs::copy_file(Files()[0].path, Files()[1].path, fs::copy_options::overwrite_existing);
  EXPECT_NE(Has(*cache, 1), Has(*cache, 2));
}

// The disk is full for one operation, or from that one on.
class FullDisk : public FileSystem {
 public:
  FullDisk(int at, bool stays_full) : at_(at), stays_full_(stays_full) {}

  bool has_failed() const { return count_ > at_; }

  absl::Status CreateFolder(const Path& path) override {
    return IsFull() ? NoSpace() : FileSystem::CreateFolder(path);
  }
  absl::Status Rename(const Path& from, const Path& to) override {
    return IsFull() ? NoSpace() : FileSystem::Rename(from, to);
  }
  absl::StatusOr<int64_t> AddToCounter(const Path& path, int64_t amount) override {
    return IsFull() ? NoSpace() : FileSystem::AddToCounter(path, amount);
  }

  absl::Status WriteNew(const Path& path, std::span<const std::string_view> parts) override {
    size_t written = 0;
    while (written < parts.size() && !IsFull()) ++written;
    const absl::Status status = FileSystem::WriteNew(path, parts.first(written));
    return written < parts.size() ? NoSpace() : status;
  }

 private:
  static absl::Status NoSpace() { return absl::ErrnoToStatus(ENOSPC, "write"); }
  bool IsFull() { return stays_full_ ? count_++ >= at_ : count_++ == at_; }

  const int at_;
  const bool stays_full_;
  int count_ = 0;
};

TEST_F(CacheTest, NoSpaceAtEachWrite) {
  for (const bool stays_full : {false, true}) {
    int at = 0;
    for (bool has_failed = true; has_failed; ++at) {
      fs::remove_all(folder_);
      FullDisk disk(at, stays_full);
      const auto cache = Open(16'000, 0, disk);
      for (int name = 0; name < 6; ++name)
        EXPECT_EQ(Put(*cache, name)[2].view(), RecordFor(name)[2].view());
      has_failed = disk.has_failed();
      const auto restarted = Open(16'000);
      for (int name = 0; name < 6; ++name) Has(*restarted, name);
      EXPECT_TRUE(fs::is_empty(folder_ / "v1/tmp"));
    }
    EXPECT_GT(at, 50);
  }
  EXPECT_EQ(counts_.damaged, 0);
  EXPECT_GT(counts_.failed, 100);
}

TEST_F(CacheTest, SmallEntriesCountAsWholeBlocks) {
  const auto cache = Open(40'000);
  for (int name = 0; name < 100; ++name)
    cache->Put({"blob", "a", absl::StrCat(name)}, RecordFor(name, 10));
  EXPECT_LE(Files().size(), 40'000 / 4096);
}

TEST_F(CacheTest, ADiskThatIsFullBelowTheLimitEvicts) {
  class TwentyFiles : public FileSystem {
    absl::Status WriteNew(const Path& path, std::span<const std::string_view> parts) override {
      int files = 0;
      List(path.parent_path().parent_path(), [&files](const File&) { return ++files > 0; });
      return files < 20 ? FileSystem::WriteNew(path, parts) : absl::ErrnoToStatus(ENOSPC, "write");
    }
  } disk;
  const auto cache = Open(1 << 30, 0, disk);
  for (int name = 0; name < 100; ++name) Put(*cache, name);
  for (int name = 85; name < 100; ++name) EXPECT_TRUE(Has(*cache, name)) << name;
}

// Nothing is synced, so a power cut may keep a name and lose any of the data behind it.
class PowerCut : public FileSystem {
 public:
  absl::Status Rename(const Path& from, const Path& to) override {
    renamed_.emplace_back(from, to);
    return FileSystem::Rename(from, to);
  }

  void Cut(std::mt19937& random, const Path& counter) {
    for (const auto& [from, to] : renamed_) {
      const absl::StatusOr<SharedBytes> file = Read(to);
      if (!file.ok() || file->size() == 0) continue;
      std::string bytes(file->view());
      const size_t at = random() % bytes.size(), count = std::min<size_t>(512, bytes.size() - at);
      const int fate = static_cast<int>(random() % 5);
      if (fate == 0) bytes.resize(at);
      if (fate == 1) bytes.replace(at, count, count, '\0');
      // Blocks that belonged to another entry.
      if (fate == 2)
        bytes.replace(at, count,
                      RecordFor(static_cast<int>(random() % 40))[2].view().substr(0, count));
      std::ofstream(to) << bytes;
      if (fate == 3) fs::rename(to, from);
    }
    std::ofstream(counter) << RecordFor(static_cast<int>(random()), random() % 9)[2].view();
  }

 private:
  std::vector<std::pair<Path, Path>> renamed_;
};

TEST_F(CacheTest, PowerLossCostsEntriesAndNothingElse) {
  std::mt19937 random(2);
  int hits = 0;
  for (int boot = 0; boot < 200; ++boot) {
    PowerCut files;
    const auto cache = Open(1 << 22, 0, files);
    for (int i = 0; i < 20; ++i) {
      const int name = static_cast<int>(random() % 40) + boot;
      if (Has(*cache, name)) {
        ++hits;
      } else {
        Put(*cache, name);
        ASSERT_TRUE(Has(*cache, name));
      }
    }
    files.Cut(random, folder_ / "v1/usage");
  }
  EXPECT_GT(hits, 200);
  EXPECT_GT(counts_.damaged, 200);
}

// Two caches have nothing in common but the folder and its locks, like two processes.
TEST_F(CacheTest, ThreadsAndProcessesShareAFolder) {
  const std::array caches = {Open(120'000, 40'000), Open(120'000)};
  std::atomic<int> hits = 0;
  std::vector<std::jthread> threads(6);
  for (int t = 0; t < 6; ++t) {
    threads[t] = std::jthread([&, t] {
      std::mt19937 random(t);
      Cache& cache = *caches[t % 2];
      for (int i = 0; i < 1000; ++i) {
        const int name = static_cast<int>(random() % 60);
        if (i % 50 == 0) cache.Remove({"result", "a", absl::StrCat(name)}).IgnoreError();
        if (Has(cache, name)) {
          ++hits;
        } else {
          Put(cache, name);
        }
      }
    });
  }
  threads.clear();
  EXPECT_GT(hits, 500);
  EXPECT_EQ(counts_.damaged + counts_.failed, 0);
  Put(*caches[0], 100);
  EXPECT_LE(BytesOnDisk(), 120'000 + 6 * 1100);
}

TEST_F(CacheTest, ATenantsLimitHoldsWhileItsThreadsWriteAtOnce) {
  constexpr int64_t kLimit = 100 << 10;
  const std::unique_ptr<Cache> cache =
      *Cache::Open({.folder = folder_, .memory_bytes = 0, .tenant_bytes = {kLimit}}, counts_);
  for (int round = 0; round < 20; ++round) {
    {
      std::vector<std::jthread> writers(8);
      for (int i = 0; i < 8; ++i)
        writers[i] = std::jthread([&, name = 8 * round + i] {
          cache->Put({"result", "a", absl::StrCat(name)}, RecordFor(name, 60 << 10));
        });
    }
    EXPECT_EQ(Files().size(), 1) << round;
  }
}

TEST(Claims, OneHoldsAKeyAndTheOthersHearOfItsEnd) {
  Claims claims(/*shared=*/nullptr);
  int woken = 0;
  std::optional<Lease> held = claims.Try("key");
  EXPECT_TRUE(held && !claims.Try("key") && claims.Try("other"));
  claims.WhenFree("key", [&] { woken += claims.Try("key") ? 1 : 0; });
  EXPECT_EQ(woken, 0);
  held.reset();
  claims.WhenFree("key", [&] { ++woken; });
  EXPECT_EQ(woken, 2);
}

}  // namespace

}  // namespace nforge::host
