#include "core/passes/quantize/versions.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "core/passes/quantize/noise.h"
#include "core/target/general_rules.h"

namespace nforge::core {

using ir::Quant;
using ir::TensorId;

std::string InWords(Quant quant) {
  return absl::StrCat("scale ", quant.scale, " and zero point ", quant.zero_point);
}

TensorId Versions::Find(TensorId id, Quant quant) const {
  for (const TensorId version : All(id)) {
    if (QuantOf(version) == quant) return version;
  }
  return -1;
}

TensorId Versions::Add(TensorId id, TensorId version) {
  // Beyond this, looking for an existing version would make a tensor with many readers quadratic.
  constexpr size_t kMaxRemembered = 16;
  if (All(id).size() < kMaxRemembered) tensors_[id].all.push_back(version);
  return version;
}

TensorId Versions::Primary(TensorId id) {
  if (tensors_[id].primary < 0) SetPrimary(id, QuantizeConstant(*sketch_.constant(id)));
  return tensors_[id].primary;
}

TensorId Versions::With(TensorId id, Quant quant) {
  if (const TensorId found = Find(id, quant); found >= 0) return found;
  if (const ir::Constant* constant = sketch_.constant(id))
    return Add(id, result_.program.AddConstant(constant->Quantized(quant)));
  result_.requantizes = true;
  if (level_ < rules::kRequantization.level)
    Violate(rules::kRequantization, "a tensor has ", InWords(QuantOf(Primary(id))),
            ", and is needed with ", InWords(quant));
  return Add(id, builder_.Requantize(Primary(id), quant));
}

TensorId Versions::QuantizeConstant(const ir::Constant& constant) {
  if (constant.int8_quant()) return result_.program.AddConstant(constant);
  const ir::Interval range = constant.RealRange();
  if (!std::isfinite(range.magnitude())) {
    Violate(rules::kNotFinite, "a constant operand has an infinity or a NaN");
    return result_.program.AddTensor(constant.shape(), Quant{});
  }
  // Zero is exact at any scale, and a tiny one takes no precision from an addition's other operand.
  const Quant quant = range.magnitude() == 0 ? Quant{0x1p-40F, 0} : Quant::Covering(range);
  const TensorId version = result_.program.AddConstant(constant.Quantized(quant));
  if (range.lo != range.hi) MarkRounded(version);
  return version;
}

void Versions::MarkRounded(TensorId version) {
  rounded_.resize(result_.program.tensors.size());
  if (rounded_[version]) return;
  rounded_[version] = true;
  result_.roundings.push_back(
      {source_, QuantOf(version), result_.program.constant(version) != nullptr});
}

double Versions::AddedNoise() {
  if (result_.roundings.empty()) return 0;
  rounded_.resize(result_.program.tensors.size());
  return AddedNoiseRatio(result_.program, rounded_);
}

void Versions::CheckNoise(double ratio) {
  if (ratio <= kMaxAddedNoiseRatio) return;
  const auto scale = [](const Rounding& rounding) { return rounding.quant.scale; };
  source_ = std::ranges::max(result_.roundings, {}, scale).node;
  Violate(rules::kDerivedNoise,
          absl::StrFormat("it would be about %.1f times as large, and %.0f is the limit", ratio,
                          kMaxAddedNoiseRatio));
}

}  // namespace nforge::core
