#include "core/passes/partition/waves.h"

#include <algorithm>
#include <limits>

namespace nforge::core {
namespace {

constexpr int kNever = std::numeric_limits<int>::max();

// A CPU unit of wave s runs before partition s.
std::vector<int> EarliestWaves(const std::vector<UnitKind>& units, const Adjacency& operands) {
  std::vector<int> waves(units.size());
  for (int unit = 0; unit < operands.size(); ++unit) {
    for (const int operand : operands[unit]) {
      const bool leaves_npu = units[unit] == UnitKind::kCpu && units[operand] != UnitKind::kCpu;
      waves[unit] = std::max(waves[unit], waves[operand] + (leaves_npu ? 1 : 0));
    }
  }
  return waves;
}

// Moves the idle units of waves without work to the next wave with work, if their users allow it.
void RescueIdleUnits(const std::vector<UnitKind>& units, const Adjacency& operands,
                     std::vector<int>& waves) {
  const int count = operands.size();
  std::vector<int> next_working(count + 1, kNever);
  for (int unit = 0; unit < count; ++unit) {
    if (units[unit] == UnitKind::kWorking) next_working[waves[unit]] = waves[unit];
  }
  for (int wave = count - 1; wave >= 0; --wave)
    next_working[wave] = std::min(next_working[wave], next_working[wave + 1]);

  // The last wave that each unit may have, if it is on the NPU and if it is on the CPU.
  std::vector<int> last_on_npu(count, count), last_on_cpu(count, count + 1);
  for (int unit = count - 1; unit >= 0; --unit) {
    const int wave = next_working[waves[unit]];
    const bool on_npu = units[unit] != UnitKind::kCpu && wave <= last_on_npu[unit];
    waves[unit] = on_npu ? wave : kOnCpu;
    const int needed_by = on_npu ? wave : last_on_cpu[unit];
    for (const int operand : operands[unit]) {
      last_on_cpu[operand] = std::min(last_on_cpu[operand], needed_by);
      last_on_npu[operand] = std::min(last_on_npu[operand], needed_by - (on_npu ? 0 : 1));
    }
  }
}

}  // namespace

std::vector<int> AssignWaves(const std::vector<UnitKind>& units, const Adjacency::Edges& edges,
                             bool latest) {
  if (!latest) {
    const Adjacency operands(units.size(), edges);
    std::vector<int> waves = EarliestWaves(units, operands);
    RescueIdleUnits(units, operands, waves);
    return waves;
  }
  // The latest waves are the earliest ones of the mirrored graph.
  const int last = static_cast<int>(units.size()) - 1;
  Adjacency::Edges mirrored;
  mirrored.reserve(edges.size());
  for (const auto& [user, operand] : edges) mirrored.emplace_back(last - operand, last - user);
  std::vector<int> waves = AssignWaves({units.rbegin(), units.rend()}, mirrored, false);
  std::ranges::reverse(waves);
  for (int& wave : waves) wave = wave == kOnCpu ? kOnCpu : last - wave;
  return waves;
}

}  // namespace nforge::core
