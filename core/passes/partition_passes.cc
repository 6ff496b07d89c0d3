#include "core/passes/partition_passes.h"

#include "core/passes/expand/expand.h"
#include "core/passes/fuse/fuse.h"
#include "core/passes/layout/apply_layouts.h"
#include "core/passes/layout/choose_layouts.h"
#include "core/passes/memory/memory.h"

namespace nforge::core {
namespace {

using enum ir::Phase;

template <void (*kRun)(ir::Program&)>
void Plain(ir::Program& program, const PassSettings& /*settings*/) {
  kRun(program);
}

template <void (*kRun)(ir::Program&, const Target&)>
void ForChip(ir::Program& program, const PassSettings& settings) {
  kRun(program, settings.target);
}

void Choose(ir::Program& program, const PassSettings& settings) {
  ChooseLayouts(program, settings.runtime_converts_layouts);
}

void FitMicro(ir::Program& program, const PassSettings& settings) {
  if (settings.for_micro) FitMicroKernels(program);
}

void Avoid(ir::Program& program, const PassSettings& settings) {
  if (!settings.keeps_defects) AvoidDefects(program, settings.target);
}

void Tile(ir::Program& program, const PassSettings& settings) {
  TileOperators(program, settings.target, settings.goal);
}

void BuildFunctions(ir::Program& program, const PassSettings& settings) {
  ExpandFunctions(program, settings.goal);
}

constexpr Pass kPasses[] = {
    {"merge_reshapes", kQuantized, Plain<MergeReshapes>},
    {"fuse_activations", kQuantized, Plain<FuseActivations>},
    {"fuse_padding", kQuantized, Plain<FusePadding>},
    {"absorb_flattening", kQuantized, Plain<AbsorbFlattening>},
    {"expand_clamps", kQuantized, Plain<ExpandClamps>},
    {"choose_layouts", kQuantized, Choose},
    {"apply_layouts", kFramed, ForChip<ApplyLayouts>},
    {"avoid_defects", kLaidOut, Avoid},
    {"fit_micro_kernels", kLaidOut, FitMicro},
    {"count_ramps", kLaidOut, Plain<CountRamps>},
    {"expand_requantization", kLaidOut, ForChip<ExpandRequantization>},
    {"convolve_fully_connected", kLaidOut, ForChip<ConvolveFullyConnected>},
    {"remove_depth_multipliers", kLaidOut, Plain<RemoveDepthMultipliers>},
    {"order_operators", kLaidOut, ForChip<OrderOperators>},
    {kTilingPass, kLaidOut, Tile},
    {"expand_functions", kLaidOut, BuildFunctions},
    {"limit_rescaling", kLaidOut, Plain<LimitRescaling>},
    {"guard_shared_buffers", kLaidOut, Plain<GuardSharedBuffers>},
};

}  // namespace

std::span<const Pass> PartitionPasses() { return kPasses; }

}  // namespace nforge::core
