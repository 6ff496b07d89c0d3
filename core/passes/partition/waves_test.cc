#include "core/passes/partition/waves.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <set>

#include "core/passes/partition/components.h"

namespace nforge::core {
namespace {

using enum UnitKind;

Adjacency::Edges RandomEdges(std::mt19937& random, int size, bool acyclic) {
  Adjacency::Edges edges;
  for (int user = 0; user < size; ++user) {
    for (int operand = 0; operand < (acyclic ? user : size); ++operand) {
      if (random() % 4 == 0) edges.emplace_back(user, operand);
    }
  }
  return edges;
}

// Whether the graph stays acyclic when each wave is merged into one vertex.
bool CanRun(const std::vector<int>& waves, Adjacency::Edges edges) {
  const int size = static_cast<int>(waves.size());
  for (auto& [user, operand] : edges) {
    for (int* unit : {&user, &operand})
      *unit = waves[*unit] == kOnCpu ? *unit : size + waves[*unit];
  }
  return FindStronglyConnected(Adjacency(2 * waves.size(), edges)).count == 2 * size;
}

int CountWaves(const std::vector<int>& waves) {
  std::set<int> distinct(waves.begin(), waves.end());
  return static_cast<int>(distinct.size() - distinct.count(kOnCpu));
}

bool FitsIn(int count, const std::vector<UnitKind>& units, const Adjacency::Edges& edges,
            std::vector<int> waves = {}) {
  if (waves.size() == units.size()) return CanRun(waves, edges);
  const bool on_cpu = units[waves.size()] == kCpu;
  waves.push_back(kOnCpu);
  if (on_cpu) return FitsIn(count, units, edges, waves);
  while (++waves.back() < count) {
    if (FitsIn(count, units, edges, waves)) return true;
  }
  return false;
}

TEST(Components, AreTheVerticesThatReachEachOther) {
  std::mt19937 random(1);
  constexpr int kSize = 7;
  for (int trial = 0; trial < 500; ++trial) {
    const Adjacency::Edges edges = RandomEdges(random, kSize, false);
    std::vector<unsigned> reaches(kSize);
    for (int v = 0; v < kSize; ++v) reaches[v] = 1U << v;
    for (int round = 0; round < kSize; ++round) {
      for (const auto& [from, to] : edges) reaches[from] |= reaches[to];
    }
    const Components components = FindStronglyConnected(Adjacency(kSize, edges));
    for (int a = 0; a < kSize; ++a) {
      for (int b = 0; b < kSize; ++b)
        EXPECT_EQ(components.of_vertex[a] == components.of_vertex[b], reaches[a] == reaches[b]);
    }
    for (const auto& [user, operand] : edges)
      EXPECT_GE(components.of_vertex[user], components.of_vertex[operand]);
  }
}

TEST(Waves, AreAsFewAsExhaustiveSearchFinds) {
  std::mt19937 random(2);
  for (int trial = 0; trial < 300; ++trial) {
    std::vector<UnitKind> units(10);
    for (UnitKind& unit : units) unit = random() % 3 == 0 ? kCpu : kWorking;
    const Adjacency::Edges edges = RandomEdges(random, 10, true);
    for (const bool latest : {false, true}) {
      const std::vector<int> waves = AssignWaves(units, edges, latest);
      EXPECT_EQ(std::ranges::count(waves, kOnCpu), std::ranges::count(units, kCpu));
      EXPECT_TRUE(CanRun(waves, edges));
      EXPECT_FALSE(FitsIn(CountWaves(waves) - 1, units, edges) && CountWaves(waves) > 0);
    }
  }
}

TEST(Waves, EachHaveAWorkingUnit) {
  std::mt19937 random(3);
  for (int trial = 0; trial < 3000; ++trial) {
    std::vector<UnitKind> units(12);
    for (UnitKind& unit : units) unit = static_cast<UnitKind>(random() % 3);
    const Adjacency::Edges edges = RandomEdges(random, 12, true);
    const std::vector<int> waves = AssignWaves(units, edges, trial % 2 == 0);
    EXPECT_TRUE(CanRun(waves, edges));
    std::vector<int> working;
    for (size_t i = 0; i < units.size(); ++i) {
      if (units[i] == kWorking) working.push_back(waves[i]);
    }
    EXPECT_EQ(std::ranges::count(working, kOnCpu), 0);
    EXPECT_EQ(CountWaves(waves), CountWaves(working));
  }
}

TEST(Waves, AnIdleUnitJoinsItsUser) {
  // 0 could run first, but only beside 3 does it have company.
  const std::vector<int> waves =
      AssignWaves({kIdle, kIdle, kCpu, kWorking}, {{2, 1}, {3, 2}, {3, 0}}, false);
  EXPECT_EQ(waves, (std::vector<int>{1, kOnCpu, kOnCpu, 1}));
}

}  // namespace
}  // namespace nforge::core
