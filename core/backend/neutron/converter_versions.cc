#include "core/backend/neutron/converter_versions.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "core/base/permutation.h"

namespace nforge::core {
namespace {

// The old flow transposes between NCHW and NHWC, which swaps two groups of axes. It is right only
// if the size of each is a multiple of this.
constexpr int64_t kOldFlowLanes = 8;

bool IsMiscompiled(const litert::ModelView& model, const litert::ModelView::Operator& op) {
  if (op.name != "TRANSPOSE" || op.inputs.size() != 2) return false;
  const std::vector<int64_t>& shape = model.tensors[op.inputs[0]].shape;
  const std::string_view stored = model.tensors[op.inputs[1]].data;
  if (stored.size() != sizeof(int32_t) * shape.size() || shape.empty()) return false;
  std::vector<int32_t> axes(shape.size());
  std::memcpy(axes.data(), stored.data(), stored.size());
  const Transposition given = {{shape.begin(), shape.end()}, {axes.begin(), axes.end()}};
  if (!IsPermutation(given.permutation) || std::ranges::min(shape) < 1 ||
      NumElements(given.shape) > int64_t{1} << 40)
    return false;
  const Shape groups = Coalesce(given).shape;
  return Rank(groups) >= 2 && std::ranges::any_of(std::span(groups).last(2), [](int64_t size) {
           return size % kOldFlowLanes != 0;
         });
}

}  // namespace

std::array<int, 3> ReleaseOf(std::string_view version) {
  std::array<int, 3> release = {};
  int* number = release.data();
  for (const std::string_view part : absl::StrSplit(version, absl::MaxSplits('.', 2)))
    *number++ = static_cast<int>(std::strtol(std::string(part).c_str(), nullptr, 10));
  return release;
}

bool RunsOldFlow(const neutron::v1::ConverterInfo& converter) {
  return ReleaseOf(converter.version()) < std::array{3, 1, 2} &&
         std::ranges::count(converter.features(), "new_flow") == 0;
}

std::vector<int> MiscompiledByOldFlow(const litert::ModelView& model) {
  std::vector<int> positions;
  for (int i = 0; i < std::ssize(model.operators); ++i) {
    if (IsMiscompiled(model, model.operators[i])) positions.push_back(i);
  }
  return positions;
}

std::string OldFlowWarning(std::string_view version, bool can_keep) {
  return absl::StrCat(
      "Converter ", version,
      " runs NXP's old flow, which silently gives wrong results for a TRANSPOSE unless both its "
      "channels and its height x width are multiples of ",
      kOldFlowLanes,
      ". Use SDK 3.1.2 or later, or the Python "
      "environment of 3.1.0 or 3.1.1. ",
      can_keep ? "Or, for a transpose at a partition's edge, use --layout-conversion runtime, and "
                 "for another, --keep-node."
               : "Or change those sizes.");
}

}  // namespace nforge::core
