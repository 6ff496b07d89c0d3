#include "core/quantizer/quantizer.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/base/refusal.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "core/quantizer/correct_biases.h"
#include "core/quantizer/describe_losses.h"
#include "core/quantizer/masks.h"
#include "core/quantizer/model/lift.h"
#include "core/quantizer/placement.h"
#include "core/quantizer/rewrites/balance_joins.h"
#include "core/quantizer/rewrites/rewrites.h"
#include "core/quantizer/sensitivity.h"
#include "core/quantizer/write_graph.h"

namespace nforge::core::quantizer {
namespace v1 = neutron::v1;

absl::StatusOr<std::unique_ptr<Quantizer>> Quantizer::Calibrate(FloatModel model,
                                                                const Samples& samples,
                                                                const Settings& settings,
                                                                Pipeline& pipeline) try {
  std::unique_ptr<Quantizer> quantizer(new Quantizer(std::move(model), samples, settings.target));
  pipeline.Enter("calibrate");
  NFORGE_RETURN_IF_ERROR(quantizer->Prepare(settings, pipeline));
  NFORGE_RETURN_IF_ERROR(pipeline.Begin("choose_ranges"));
  quantizer->Place(settings);
  const Quants quants = ChooseRanges(quantizer->calibrated_, quantizer->in_float_);
  NFORGE_RETURN_IF_ERROR(pipeline.Begin("round_weights"));
  NFORGE_ASSIGN_OR_RETURN(quantizer->layers_, RoundWeights(quantizer->calibrated_, quants,
                                                           settings.has_per_tensor_weights,
                                                           pipeline.CrewFor("rounding weights")));
  quantizer->calibrated_.statistics.layer_inputs.clear();
  NFORGE_RETURN_IF_ERROR(pipeline.Begin("correct_biases"));
  NFORGE_RETURN_IF_ERROR(CorrectBiases(quantizer->calibrated_, quantizer->in_float_, quants,
                                       samples, pipeline.CrewFor("correcting biases"),
                                       quantizer->layers_));
  return quantizer;
} catch (const Refusal& refusal) {
  return absl::InvalidArgumentError(refusal.what());
}

absl::Status Quantizer::Prepare(const Settings& settings, Pipeline& pipeline) {
  auto& [model, chains, roundings, statistics] = calibrated_;
  const auto look_again = [this] {
    CostLimit::Renew();
    calibrated_.chains = FindChains(calibrated_.model);
    calibrated_.roundings = FindRoundings(calibrated_.model, calibrated_.chains);
  };
  NFORGE_RETURN_IF_ERROR(pipeline.Begin("lift"));
  LiftGraph(model);
  for (const auto rewrite : {SinkTransposes, FoldInputScaling, FoldConstantsIntoLayers, SplitNorms,
                             JoinHardSwishes, ClampMasks})
    rewrite(model);
  look_again();
  NFORGE_RETURN_IF_ERROR(pipeline.Begin("measure_channels"));
  const Factors factors = Factors::Find(model, chains);
  NFORGE_ASSIGN_OR_RETURN(ChannelStatistics channels,
                          MeasureChannels(model, MeasuredTensors(roundings), factors, samples_,
                                          pipeline.CrewFor("calibrating channels")));
  NFORGE_RETURN_IF_ERROR(pipeline.Begin("equalize"));
  CentreAttention(model, factors, channels);
  // Its factors go into the weights, and need a scale for each channel there.
  if (!settings.has_per_tensor_weights) Equalize(model, chains, factors, channels);
  RefineAttention(model, channels);
  SpellNorms(model, channels);
  SpellForChip(model, target_);
  RemoveCopies(model);
  FoldConstantsIntoLayers(model);
  look_again();
  NFORGE_RETURN_IF_ERROR(pipeline.Begin("measure_tensors"));
  for (const bool is_first : {true, false}) {
    NFORGE_ASSIGN_OR_RETURN(statistics, MeasureTensors(model, MeasuredTensors(roundings), samples_,
                                                       pipeline.CrewFor("calibrating ranges")));
    if (!is_first || settings.has_per_tensor_weights || !BalanceJoins(model, statistics)) break;
    look_again();
  }
  FitMasks(model, statistics);
  roundings.resize(model.program.tensors.size(), Rounding::kNone);
  return absl::OkStatus();
}

void Quantizer::Place(const Settings& settings) {
  Placement unasked;
  CompletePlacement(calibrated_, unasked);
  for (const Op& op : calibrated_.model.program.ops)
    in_float_.push_back(settings.keeps_float[op.source]);
  causes_.Add(in_float_, FloatCauses::kRequested);
  causes_.Add(unasked, FloatCauses::kUnfit);
  CompletePlacement(calibrated_, in_float_);
  causes_.Add(in_float_, FloatCauses::kRequested);
  if (!settings.has_quantized_outputs) KeepHarmedTail(calibrated_, in_float_);
  causes_.Add(in_float_, FloatCauses::kTail);
}

absl::StatusOr<v1::QuantizedModel> Quantizer::Write(std::span<const Layer> in_float) const try {
  CostLimit::Renew();
  Placement placement = in_float_;
  for (const Layer& layer : in_float) {
    for (const int position : layer.ops) placement[position] = true;
  }
  CompletePlacement(calibrated_, placement);
  const Quants quants = ChooseRanges(calibrated_, placement);
  v1::QuantizedModel model = WriteGraph(calibrated_, placement, quants, layers_);
  WarnOfZeros(placement, model);
  DescribeLosses(calibrated_, placement, quants, layers_, model);
  FloatCauses causes = causes_;
  causes.Add(placement, FloatCauses::kBar);
  causes.Describe(calibrated_.model, model);
  return model;
} catch (const Refusal& refusal) {
  return absl::InvalidArgumentError(refusal.what());
}

void Quantizer::WarnOfZeros(const Placement& in_float, v1::QuantizedModel& model) const {
  const ir::Program& program = calibrated_.model.program;
  const std::vector<std::vector<int>> readers = ReadersOf(program);
  for (const ir::Port& port : program.inputs) {
    const Extremes* values = calibrated_.statistics.extremes[port.tensor].get();
    if (values == nullptr || values->range().magnitude() != 0 ||
        std::ranges::all_of(readers[port.tensor],
                            [&](int at) { return at == kOutside || in_float[at]; }))
      continue;
    v1::Warning& warning = *model.add_warnings();
    warning.set_code("zero_in_samples");
    warning.set_message(absl::StrCat(
        Quoted(calibrated_.model.graph[port.node].name),
        " is zero in every calibration sample, so its range is a guess. Calibrate on real values. "
        "For a state that is passed in and out, --state does that."));
  }
}

absl::StatusOr<std::vector<Quantizer::Layer>> Quantizer::RankLayers(
    const evaluate::Crew& crew) const try {
  const ir::Program& program = calibrated_.model.program;
  const Quants quants = ChooseRanges(calibrated_, in_float_);
  NFORGE_ASSIGN_OR_RETURN(std::vector<double> harms,
                          MeasureHarms(calibrated_, quants, samples_, crew));
  // A tensor is rounded unless all that make, move and read it are in float.
  std::vector<double> of_layer(calibrated_.model.graph.size(), -1);
  std::vector<Layer> layers(of_layer.size());
  std::vector<NodeId> owner(program.tensors.size(), kNoNode);
  for (int position = 0; position < std::ssize(program.ops); ++position) {
    const Op& op = program.ops[position];
    NodeId node = calibrated_.model.graph.LeaderOf(op.source);
    double harm = harms[op.output];
    for (const TensorId input : op.inputs) {
      if (calibrated_.roundings[input] == Rounding::kInside) node = owner[input];
      harm = std::max(harm, harms[input]);
    }
    owner[op.output] = node;
    const bool moves = calibrated_.roundings[op.output] == Rounding::kShared;
    if (moves) harms[op.output] = harm;
    // What only moves values follows the layers around it.
    if (in_float_[position] || (moves && op.inputs.size() == 1)) continue;
    layers[node].node = node;
    layers[node].ops.push_back(position);
    of_layer[node] = std::max(of_layer[node], harm);
  }
  std::erase_if(layers, [](const Layer& layer) { return layer.ops.empty(); });
  std::ranges::stable_sort(layers, std::greater(),
                           [&of_layer](const Layer& layer) { return of_layer[layer.node]; });
  return layers;
} catch (const Refusal& refusal) {
  return absl::InvalidArgumentError(refusal.what());
}

}  // namespace nforge::core::quantizer
