#include "core/quantizer/float_causes.h"

#include <string_view>
#include <utility>

namespace nforge::core::quantizer {
namespace {

// The cause in words, and the advice.
std::pair<std::string_view, std::string_view> WordsFor(FloatCauses::Cause cause) {
  switch (cause) {
    case FloatCauses::kRequested:
      return {"--keep-float names it, or a layer that it must stay with",
              "Remove that pattern from --keep-float."};
    case FloatCauses::kTail:
      return {"the quantizer left it in float, because 8 bits would lose much of the result",
              "It follows the last layers, so it splits no partition. --quantized-io rounds it all "
              "the same, which is quicker and less accurate."};
    case FloatCauses::kBar:
      return {"it stays in float to reach --min-snr, or follows a layer that does",
              "Ask for less with --min-snr."};
    case FloatCauses::kNone:
    case FloatCauses::kUnfit:
      break;
  }
  return {
      "the quantizer left it in float, because it or a neighbour does not suit 8 bits",
      "That holds for operators that the NPU lacks, infinite values, a divisor near 0, steps and "
      "running sums. Move such a part to the start or the end of the model."};
}

}  // namespace

void FloatCauses::Add(const Placement& in_float, Cause cause) {
  causes_.resize(in_float.size(), kNone);
  for (size_t position = 0; position < in_float.size(); ++position) {
    if (in_float[position] && causes_[position] == kNone) causes_[position] = cause;
  }
}

void FloatCauses::Describe(const FloatModel& model, neutron::v1::QuantizedModel& described) const {
  std::vector<bool> is_listed(model.graph.size());
  for (size_t position = 0; position < causes_.size(); ++position) {
    const NodeId source = model.program.ops[position].source, node = model.graph.LeaderOf(source);
    // A layer that came marked as float was not this quantizer's choice.
    if (causes_[position] == kNone || is_listed[node] || model.graph[source].keep_float) continue;
    is_listed[node] = true;
    neutron::v1::Fallback& layer = *described.add_float_layers();
    layer.set_node(model.graph[node].name);
    const auto [actual, advice] = WordsFor(causes_[position]);
    neutron::v1::Reason& reason = *layer.add_reasons();
    reason.set_actual(actual);
    reason.set_advice(advice);
  }
}

}  // namespace nforge::core::quantizer
