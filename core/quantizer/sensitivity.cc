#include "core/quantizer/sensitivity.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_join.h"
#include "core/base/status_macros.h"
#include "core/quantizer/simulation.h"
#include "core/validate/noise.h"

namespace nforge::core::quantizer {

absl::StatusOr<std::vector<double>> MeasureHarms(const Calibrated& calibrated, const Quants& quants,
                                                 const Samples& samples,
                                                 const evaluate::Crew& crew) {
  const FloatModel& model = calibrated.model;
  const int64_t count =
      std::min<int64_t>(model.states.empty() ? Tune("HARM_SAMPLES", 4) : 32, samples.count());
  const std::vector<TensorId> rounded = MeasuredTensors(calibrated.roundings);
  std::vector<TensorId> watched = rounded;
  // An output's values on each sample.
  std::map<TensorId, std::vector<std::vector<float>>> wanted;
  for (const ir::Port& port : std::span(model.program.outputs).first(model.graph.outputs.size())) {
    if (model.IsActivation(port.tensor) && wanted.try_emplace(port.tensor, count).second &&
        !std::ranges::binary_search(rounded, port.tensor))
      watched.push_back(port.tensor);
  }
  const FloatRuns runs(model, watched, samples);
  NFORGE_RETURN_IF_ERROR(runs.Run(
      {},
      [&](int, int64_t sample, TensorId id, const TensorValues& tensor) {
        if (const auto found = wanted.find(id); found != wanted.end())
          found->second[sample].assign(tensor.values.begin(), tensor.values.end());
      },
      [](int) {}, count));
  std::vector<double> harms(model.program.tensors.size());
  NFORGE_RETURN_IF_ERROR(crew.Run(std::ssize(rounded), [&](int, int64_t index) {
    const TensorId own = rounded[index];
    const ir::Quant quant = quants[own].value_or(ir::Quant());
    std::map<TensorId, OutputDifference> differences;
    const absl::Status status = runs.Run(
        {},
        [&](int, int64_t sample, TensorId id, const TensorValues& tensor) {
          if (id == own) RoundInPlace(tensor.values, quant);
          if (const auto found = wanted.find(id); found != wanted.end())
            differences[id].Add(found->second[sample], tensor.values);
        },
        [](int) {}, count);
    // A rounded value may become an index that is out of range.
    harms[own] = status.ok() ? 0 : ir::kInfinity;
    for (const auto& [id, difference] : differences)
      harms[own] = std::max(harms[own], difference.noise() / (difference.signal() + 1e-30));
  }));
  if (Tune("DEBUG", 0)) {                                          // TUNE
    const std::vector<int> producers = model.program.Producers();  // TUNE
    for (TensorId id : rounded) {
      const Op* op = producers[id] >= 0 ? &model.program.ops[producers[id]] : nullptr;
      fprintf(stderr, "harm %g %s %s %s %s [%g %g] seen [%g %g]\n", harms[id],
              op ? std::string(Name(op->kind)).c_str() : "input",
              op ? std::string(model.graph[op->source].shown_op()).c_str() : "-",
              op ? std::string(model.graph[op->source].name).c_str() : "-",
              absl::StrJoin(model.shape(id), "x").c_str(), quants[id]->range().lo,
              quants[id]->range().hi, calibrated.statistics.extremes[id]->range().lo,
              calibrated.statistics.extremes[id]->range().hi);
    }  // TUNE
  }  // TUNE
  return harms;
}

}  // namespace nforge::core::quantizer
