#include "core/passes/partition/stages.h"

#include <algorithm>
#include <limits>

namespace nforge::core {
namespace {

constexpr int kNever = std::numeric_limits<int>::max();

// A CPU unit of stage s runs before partition s.
std::vector<int> EarliestStages(const std::vector<UnitKind>& units, const Adjacency& operands) {
  std::vector<int> stages(units.size());
  for (int unit = 0; unit < operands.size(); ++unit) {
    for (const int operand : operands[unit]) {
      const bool leaves_npu = units[unit] == UnitKind::kCpu && units[operand] != UnitKind::kCpu;
      stages[unit] = std::max(stages[unit], stages[operand] + (leaves_npu ? 1 : 0));
    }
  }
  return stages;
}

// Moves the idle units of stages without work to the next stage with work, if their users allow it.
void RescueIdleUnits(const std::vector<UnitKind>& units, const Adjacency& operands,
                     std::vector<int>& stages) {
  const int count = operands.size();
  std::vector<int> next_working(count + 1, kNever);
  for (int unit = 0; unit < count; ++unit) {
    if (units[unit] == UnitKind::kWorking) next_working[stages[unit]] = stages[unit];
  }
  for (int stage = count - 1; stage >= 0; --stage)
    next_working[stage] = std::min(next_working[stage], next_working[stage + 1]);

  // The last stage that each unit may have, if it is on the NPU and if it is on the CPU.
  std::vector<int> last_on_npu(count, count), last_on_cpu(count, count + 1);
  for (int unit = count - 1; unit >= 0; --unit) {
    const int stage = next_working[stages[unit]];
    const bool on_npu = units[unit] != UnitKind::kCpu && stage <= last_on_npu[unit];
    stages[unit] = on_npu ? stage : kOnCpu;
    const int needed_by = on_npu ? stage : last_on_cpu[unit];
    for (const int operand : operands[unit]) {
      last_on_cpu[operand] = std::min(last_on_cpu[operand], needed_by);
      last_on_npu[operand] = std::min(last_on_npu[operand], needed_by - (on_npu ? 0 : 1));
    }
  }
}

}  // namespace

std::vector<int> AssignStages(const std::vector<UnitKind>& units, const Adjacency::Edges& edges,
                              bool latest) {
  if (!latest) {
    const Adjacency operands(units.size(), edges);
    std::vector<int> stages = EarliestStages(units, operands);
    RescueIdleUnits(units, operands, stages);
    return stages;
  }
  // The latest stages are the earliest ones of the mirrored graph.
  const int last = static_cast<int>(units.size()) - 1;
  Adjacency::Edges mirrored;
  mirrored.reserve(edges.size());
  for (const auto& [user, operand] : edges) mirrored.emplace_back(last - operand, last - user);
  std::vector<int> stages = AssignStages({units.rbegin(), units.rend()}, mirrored, false);
  std::ranges::reverse(stages);
  for (int& stage : stages) stage = stage == kOnCpu ? kOnCpu : last - stage;
  return stages;
}

}  // namespace nforge::core
