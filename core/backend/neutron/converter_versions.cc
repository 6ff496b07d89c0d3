#include "core/backend/neutron/converter_versions.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "core/base/permutation.h"

namespace nforge::core {

std::optional<Transposition> MiscompiledTransposition(const Shape& shape, std::string_view order) {
  if (order.size() != sizeof(int32_t) * shape.size() || shape.empty()) return std::nullopt;
  std::vector<int32_t> axes(shape.size());
  std::memcpy(axes.data(), order.data(), order.size());
  const Transposition given = {shape, {axes.begin(), axes.end()}};
  if (!IsPermutation(given.permutation) || std::ranges::min(shape) < 1 ||
      NumElements(shape) > int64_t{1} << 40)
    return std::nullopt;
  Transposition move = Coalesce(given);
  const auto is_uneven = [](int64_t size) { return size % kOldFlowLanes != 0; };
  if (Rank(move.shape) < 2 || std::ranges::none_of(std::span(move.shape).last(2), is_uneven))
    return std::nullopt;
  return move;
}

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
    const litert::ModelView::Operator& op = model.operators[i];
    if (op.name != "TRANSPOSE" || op.inputs.size() != 2) continue;
    const litert::ModelView::Tensor& x = model.tensors[op.inputs[0]];
    if (x.type == "int8" && MiscompiledTransposition({x.shape.begin(), x.shape.end()},
                                                     model.tensors[op.inputs[1]].data))
      positions.push_back(i);
  }
  return positions;
}

std::string OldFlowFault(std::string_view version) {
  return absl::StrCat(
      "converter ", version,
      " runs NXP's old flow, which silently gives wrong results for a TRANSPOSE unless both its "
      "channels and its height x width are multiples of ",
      kOldFlowLanes);
}

std::string OldFlowWarning(std::string_view version) {
  return absl::StrCat("The ", OldFlowFault(version),
                      ". Compile without --rewrites=none, or use SDK 3.1.2 or later.");
}

}  // namespace nforge::core
