#include "core/target/target.h"

#include <algorithm>
#include <array>
#include <tuple>

#include "core/target/chips.h"

namespace nforge::core {
namespace {

constexpr Target kCpu = {.name = "cpu", .runs_executorch = true};

}  // namespace

LayerForm LayerForm::Of(const ir::Program& model, const ir::Op& op) {
  LayerForm form = {op.kind,
                    {},
                    model.shape(op.output),
                    op.window,
                    op.filter && op.filter->weights.channel_axis() >= 0};
  for (const ir::TensorId input : std::span(op.inputs).first(op.filter ? 1 : op.inputs.size()))
    form.inputs.push_back(model.shape(input));
  return form;
}

const Defect* Target::FindDefect(const LayerForm& form) const {
  const auto found =
      std::ranges::find_if(defects, [&](const Defect& defect) { return defect.matches(form); });
  return found == defects.end() ? nullptr : &*found;
}

const Defect* Target::FindFailure(const LayerForm& form) const {
  const Defect* defect = FindDefect(form);
  return defect != nullptr && defect->is_known_to_fail() ? defect : nullptr;
}

std::span<const Target* const> Targets() {
  static const std::array kAssumed = {McxN("mcxn94x", 512 << 10), McxN("mcxn54x", 0),
                                      NeutronS("imx95"), NeutronS("imx943"), NeutronS("imx952")};
  static const auto kAll = std::apply(
      [](const auto&... chips) { return std::array{&kImxRt700, &chips..., &kCpu}; }, kAssumed);
  return kAll;
}

const Target& LiteRtKernels() {
  static const Target kKernels = [] {
    Target kernels = kImxRt700;
    kernels.name = "CPU";
    // TFLite Micro has the first two in float only, and there the third costs less in float.
    kernels.operators =
        kernels.operators.Without({ir::OpKind::kExp, ir::OpKind::kLog, ir::OpKind::kFunction});
    kernels.max_window = kernels.max_transposed_stride = kernels.max_resize_scale = INT16_MAX;
    kernels.max_filter_volume = kernels.max_softmax_channels = kernels.max_softmax_positions =
        kernels.max_softmax_elements = kernels.max_elements;
    kernels.max_transpose_rank = kMaxMicroRank;
    kernels.defects = {};
    return kernels;
  }();
  return kKernels;
}

const Target* FindTarget(std::string_view name) {
  const std::span<const Target* const> targets = Targets();
  const auto found = std::ranges::find(targets, name, &Target::name);
  return found == targets.end() ? nullptr : *found;
}

NpuFamily FamilyOf(std::string_view name) {
  if (const Target* target = FindTarget(name)) return target->family;
  return name.starts_with("mcxn") ? NpuFamily::kNeutronC : NpuFamily::kNeutronS;
}

}  // namespace nforge::core
