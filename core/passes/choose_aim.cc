#include "core/base/cost_limit.h"
#include "core/base/status_macros.h"
#include "core/passes/expand/expand.h"
#include "core/passes/memory/memory.h"
#include "core/passes/partition_passes.h"

namespace nforge::core {
namespace {

// The finished program's peak, or nothing if no tiling meets the aim.
std::optional<int64_t> PeakWith(ir::Program program, const Target& target, ScratchGoal aim) {
  // The attempt before has been freed.
  CostLimit::Renew();
  if (!TileOperators(program, target, aim)) return std::nullopt;
  ExpandFunctions(program, aim);
  GuardSharedBuffers(program);
  return aim.counts_views ? ArenaBytes(program) : std::ranges::max(LiveBytes(program, target));
}

}  // namespace

absl::StatusOr<ScratchGoal> ChooseAim(const ir::Program& program, const Target& target,
                                      ScratchGoal goal, Pipeline& pipeline) {
  if (goal.bytes == 0) return ScratchGoal();
  ScratchGoal best = {0, goal.counts_views};
  int64_t least = PeakWith(program, target, best).value_or(0);
  if (least <= goal.bytes) return ScratchGoal();
  // A plan that fits TFLite Micro's arena relies on the converter for nothing, so that comes first.
  for (const bool counts_views : {true, false}) {
    if (goal.counts_views && !counts_views) break;
    // The search knows nothing of the gaps that a planner leaves, so it may have to aim lower.
    constexpr int kTries = 8;
    ScratchGoal aim = {goal.bytes, counts_views};
    for (int i = 0; i < kTries && aim.bytes > 0; ++i) {
      NFORGE_RETURN_IF_ERROR(pipeline.Begin("choose_aim"));
      const std::optional<int64_t> peak = PeakWith(program, target, aim);
      if (!peak) break;
      if (*peak <= goal.bytes) return aim;
      aim.bytes -= std::max((*peak - goal.bytes) / 2, goal.bytes / 50 + 1);
    }
  }
  // This does not depend on the goal, so a goal of what it reaches is met.
  for (int64_t low = 0, high = least; high - low > high / 32 + 1;) {
    NFORGE_RETURN_IF_ERROR(pipeline.Begin("choose_aim"));
    const ScratchGoal aim = {(low + high) / 2, goal.counts_views};
    const std::optional<int64_t> peak = PeakWith(program, target, aim);
    (peak ? high : low) = aim.bytes;
    if (!peak || *peak >= least) continue;
    best = aim;
    least = *peak;
  }
  return best;
}

}  // namespace nforge::core
