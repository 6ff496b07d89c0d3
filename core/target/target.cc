#include "core/target/target.h"

#include <algorithm>

#include "core/target/chips.h"

namespace nforge::core {
namespace {

constexpr Target kCpu = {.name = "cpu"};
constexpr const Target* kTargets[] = {&kImxRt700, &kCpu};

}  // namespace

const Defect* Target::FindDefect(const ir::Program& model, const ir::Op& op) const {
  const auto found = std::ranges::find_if(
      defects, [&](const Defect& defect) { return defect.matches(model, op); });
  return found == defects.end() ? nullptr : &*found;
}

std::span<const Target* const> Targets() { return kTargets; }

const Target* FindTarget(std::string_view name) {
  const auto* found = std::ranges::find(kTargets, name, &Target::name);
  return found == std::end(kTargets) ? nullptr : *found;
}

NpuFamily FamilyOf(std::string_view name) {
  if (const Target* target = FindTarget(name)) return target->family;
  return name.starts_with("mcxn") ? NpuFamily::kNeutronC : NpuFamily::kNeutronS;
}

}  // namespace nforge::core
