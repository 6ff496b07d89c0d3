#include "core/validate/compare.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "core/base/status_macros.h"
#include "core/base/strided_copy.h"
#include "core/base/text.h"
#include "core/graph/limits.h"
#include "core/ir/constant.h"
#include "core/validate/noise.h"
#include "core/validate/sample_runs.h"

namespace nforge::core {
namespace {

using evaluate::Executable;
using evaluate::Runner;

constexpr int64_t kLayerSamples = 4;

Permutation PortOrder(const std::vector<bool>& channels_last, size_t port) {
  return port < channels_last.size() && channels_last[port] ? ChannelsLast() : Permutation();
}

// Moves a tensor of `shape` from one order in memory to another.
void Reorder(const char* in, const Shape& shape, Permutation from, Permutation to, int bytes,
             char* out) {
  if (from.empty()) from = IdentityPermutation(Rank(shape));
  if (to.empty()) to = IdentityPermutation(Rank(shape));
  StridedCopy(in, Permute(shape, to),
              Permute(Permute(ContiguousStrides(Permute(shape, from)), Inverse(from)), to), bytes,
              out);
}

void Reorder(const Shape& shape, const Permutation& from, const Permutation& to,
             std::vector<float>& reals) {
  if (from == to) return;
  const std::vector<float> own = reals;
  Reorder(reinterpret_cast<const char*>(own.data()), shape, from, to, sizeof(float),
          reinterpret_cast<char*>(reals.data()));
}

// The shape that the deployed model's order of axes refers to.
Shape DeployedShape(const Runnable::Layer& layer) {
  return layer.twin == nullptr ? layer.shape
                               : Shape(layer.twin->shape().begin(), layer.twin->shape().end());
}

// The real values of a source's tensor, in the order that the deployed model has them.
void ReadAs(const Runner& runner, const Runnable::Layer& layer, const Permutation& order,
            std::vector<float>& reals) {
  const litert::Document::Tensor& tensor = runner.model().graph().tensors[layer.tensor];
  reals.resize(NumElements(tensor.shape));
  evaluate::ReadReals(tensor, runner.data(layer.tensor), reals);
  if (DeployedShape(layer) == layer.shape) return Reorder(layer.shape, layer.order, order, reals);
  Reorder(layer.shape, layer.order, {}, reals);
  Reorder(DeployedShape(layer), {}, order, reals);
}

// Brings the deployed model's values into the reference's terms, and takes from both what the
// quantizer has cut off on purpose.
void Align(const Runnable::Layer& layer, const Permutation& order, std::span<float> wanted,
           std::span<float> got) {
  const neutron::v1::Twin& twin = *layer.twin;
  std::vector<float> divisors(wanted.size(), 1);
  if (!twin.divisors().empty()) {
    ir::Constant::FromValues<float>(DataType::kFloat32,
                                    {twin.divisor_shape().begin(), twin.divisor_shape().end()},
                                    std::span(twin.divisors().data(), twin.divisors_size()))
        .Expanded(layer.shape)
        .CopyRowMajor(reinterpret_cast<char*>(divisors.data()));
    Reorder(DeployedShape(layer), {}, order, divisors);
  }
  const ir::Interval kept = {twin.has_least() ? twin.least() : -ir::kInfinity,
                             twin.has_most() ? twin.most() : ir::kInfinity};
  for (size_t i = 0; i < wanted.size(); ++i) {
    wanted[i] = static_cast<float>(kept.Clamp(wanted[i] / divisors[i])) * divisors[i];
    got[i] = static_cast<float>(kept.Clamp(got[i])) * divisors[i];
  }
}

absl::Status MakeRoom(const Executable& model, int64_t samples, OutputValues& values) {
  uint64_t bytes = 0;
  for (size_t i = 0; i < model.graph().outputs.size(); ++i) {
    const int64_t count = NumElements({NumElements(model.output(i).shape), samples});
    bytes += 2 * sizeof(float) * std::min<uint64_t>(count, kMaxSampleBytes);
    if (bytes > kMaxSampleBytes)
      return absl::InvalidArgumentError(
          "the outputs would take over 2 GiB. Run fewer samples at a time");
    values.source.emplace_back(count);
    values.deployed.emplace_back(count);
  }
  return absl::OkStatus();
}

void Feed(const Samples& samples, int64_t sample, const Runnable& source, const Runnable& deployed,
          Runner& runner) {
  PassStates(source.passed_states, samples.StartsSequence(sample), runner);
  if (samples.StartsSequence(sample)) runner.Reset();
  for (size_t input = 0; input < samples.inputs().size(); ++input) {
    if (!samples.Gives(sample, input)) continue;
    const litert::Document::Tensor& port = runner.model().input(input);
    const Permutation order = PortOrder(deployed.inputs_channels_last, input);
    std::string plain(order.empty() ? 0 : evaluate::BytesOf(port), '\0');
    samples.Write(sample, input, port, order.empty() ? runner.input(input) : plain.data());
    if (!order.empty())
      Reorder(plain.data(), samples.inputs()[input].shape, {}, order, evaluate::BytesOf(port.type),
              runner.input(input));
  }
}

absl::Status CheckSamePorts(const Executable& source, const Executable& deployed) {
  const auto sizes = [](const Executable& model, const std::vector<int>& ports) {
    Dims elements;
    for (const int id : ports) elements.push_back(NumElements(model.graph().tensors[id].shape));
    return elements;
  };
  if (sizes(source, source.graph().inputs) == sizes(deployed, deployed.graph().inputs) &&
      sizes(source, source.graph().outputs) == sizes(deployed, deployed.graph().outputs))
    return absl::OkStatus();
  return absl::InvalidArgumentError(
      "the written model has other inputs or outputs than the one that it is compared with");
}

// Of an output that looks like a classifier's: [batch, classes], or [1, classes, 1, 1].
int64_t ClassesOf(const litert::Document::Tensor& output) {
  const Shape& shape = output.shape;
  const bool has_scores = output.type == litert::TensorType::FLOAT32 || !output.scales.empty();
  if (!has_scores || shape.empty() || NumElements(shape) < 2) return 0;
  if (Rank(shape) == 2) return shape[1] > 1 ? shape[1] : 0;
  return std::ranges::max(shape) == NumElements(shape) ? NumElements(shape) : 0;
}

}  // namespace

absl::StatusOr<Samples> ReadSamplesFor(const Runnable& model, const SharedBytes& file,
                                       std::string_view name) {
  const litert::Document::Subgraph& graph = model.document.subgraphs[0];
  std::vector<Samples::Input> inputs;
  inputs.reserve(graph.inputs.size());
  for (const int id : graph.inputs) inputs.push_back({graph.tensors[id]});
  for (const auto& [input, output] : model.passed_states) inputs[input].is_state = true;
  // A signature has the names that the model's author chose.
  for (const litert::Document::Signature& signature : model.document.signatures) {
    for (const auto& [name, id] : signature.inputs) {
      const auto found = std::ranges::find(graph.inputs, id);
      if (signature.subgraph == 0 && found != graph.inputs.end())
        inputs[found - graph.inputs.begin()].alias = name;
    }
  }
  const bool has_variables =
      std::ranges::any_of(graph.tensors, [](const litert::Document::Tensor& tensor) {
        return tensor.is_variable || tensor.type == litert::TensorType::RESOURCE;
      });
  return Samples::Read(file, name, std::move(inputs),
                       has_variables || !model.passed_states.empty());
}

absl::StatusOr<neutron::v1::Accuracy> CompareOutputs(const Runnable& source,
                                                     const Runnable& deployed,
                                                     const Samples& samples,
                                                     const evaluate::Crew& crew,
                                                     OutputValues* values) {
  NFORGE_ASSIGN_OR_RETURN(const Executable before, Executable::Prepare(source.document));
  NFORGE_ASSIGN_OR_RETURN(const Executable after, Executable::Prepare(deployed.document));
  NFORGE_RETURN_IF_ERROR(CheckSamePorts(before, after));
  NFORGE_RETURN_IF_ERROR(CheckWork(samples.count(), before));
  const SampleRuns runs(crew, samples.count(), before.work(),
                        before.has_state() || after.has_state() || !source.passed_states.empty());
  std::vector<OutputDifference> total;
  total.reserve(before.graph().outputs.size());
  std::vector<ChannelDifferences> channels;
  for (size_t i = 0; i < before.graph().outputs.size(); ++i) {
    total.emplace_back(ClassesOf(before.output(i)));
    channels.emplace_back(before.output(i).shape);
  }
  if (values != nullptr) NFORGE_RETURN_IF_ERROR(MakeRoom(before, samples.count(), *values));
  std::vector partial(runs.threads(), total);
  std::vector partial_channels(runs.threads(), channels);
  Runners sources(before, runs.threads()), results(after, runs.threads());
  const auto run = [&](int thread, int64_t sample) {
    Feed(samples, sample, source, source, sources[thread]);
    sources[thread].Run();
    Feed(samples, sample, source, deployed, results[thread]);
    results[thread].Run();
    std::vector<float> wanted, got;
    for (size_t i = 0; i < total.size(); ++i) {
      ReadAs(sources[thread], {.tensor = before.graph().outputs[i]}, {}, wanted);
      // Integers that the source does not scale mean the same in the deployed model.
      const bool is_plain =
          before.output(i).type != litert::TensorType::FLOAT32 && before.output(i).scales.empty();
      got.resize(wanted.size());
      evaluate::ReadReals(
          is_plain ? litert::Document::Tensor{.type = after.output(i).type} : after.output(i),
          results[thread].output(i), got);
      Reorder(before.output(i).shape, PortOrder(deployed.outputs_channels_last, i), {}, got);
      partial[thread][i].Add(wanted, got);
      partial_channels[thread][i].Add(wanted, got);
      if (values == nullptr) continue;
      std::ranges::copy(wanted, values->source[i].begin() + sample * std::ssize(wanted));
      std::ranges::copy(got, values->deployed[i].begin() + sample * std::ssize(got));
    }
  };
  NFORGE_RETURN_IF_ERROR(runs.ForEach(run, [&](int thread) {
    for (size_t i = 0; i < total.size(); ++i) {
      total[i].Take(partial[thread][i]);
      channels[i].Take(partial_channels[thread][i]);
    }
  }));
  neutron::v1::Accuracy accuracy;
  accuracy.set_samples(samples.count());
  for (size_t i = 0; i < total.size(); ++i) {
    neutron::v1::Accuracy::Output& output = *accuracy.add_outputs();
    output.set_name(AsUtf8(before.output(i).name));
    output.set_snr_db(total[i].snr_db());
    output.set_max_error(total[i].max_error());
    if (output.snr_db() >= 2 * kCollapsedDb) output.set_lost_channels(channels[i].lost());
    if (total[i].has_classes()) output.set_top_class_agreement(total[i].agreement());
  }
  return accuracy;
}

absl::Status CompareLayers(const Runnable& source, const Runnable& deployed, const Samples& samples,
                           const evaluate::Crew& crew, neutron::v1::Accuracy& accuracy) {
  const std::vector<litert::Document::Tensor>&old_tensors = source.document.subgraphs[0].tensors,
        &new_tensors = deployed.document.subgraphs[0].tensors;
  absl::flat_hash_map<std::string_view, const Runnable::Layer*> by_node;
  for (const Runnable::Layer& layer : source.layers) by_node[layer.node] = &layer;
  // The pairs of layers, and their numbers by tensor.
  std::vector<std::pair<const Runnable::Layer*, const Runnable::Layer*>> pairs;
  std::vector<std::vector<size_t>> of_source(old_tensors.size());
  std::vector<size_t> of_deployed(new_tensors.size());
  std::vector<bool> in_source(old_tensors.size()), in_deployed(new_tensors.size());
  for (const Runnable::Layer& layer : deployed.layers) {
    const Runnable::Layer* original = by_node[layer.node];
    if (original == nullptr || in_deployed[layer.tensor] ||
        NumElements(old_tensors[original->tensor].shape) !=
            NumElements(new_tensors[layer.tensor].shape) ||
        (!layer.order.empty() && layer.order.size() != DeployedShape(*original).size()) ||
        old_tensors[original->tensor].data.size() > 0)
      continue;
    of_source[original->tensor].push_back(of_deployed[layer.tensor] = pairs.size());
    in_source[original->tensor] = in_deployed[layer.tensor] = true;
    pairs.emplace_back(original, &layer);
  }
  if (pairs.empty()) return absl::OkStatus();
  const bool has_twins = pairs[0].first->twin != nullptr;
  NFORGE_ASSIGN_OR_RETURN(const Executable before, Executable::Prepare(source.document, in_source));
  NFORGE_ASSIGN_OR_RETURN(const Executable after,
                          Executable::Prepare(deployed.document, in_deployed));
  const bool has_state = before.has_state() || after.has_state() || !source.passed_states.empty();
  const int64_t count = std::min(has_state ? 8 * kLayerSamples : kLayerSamples, samples.count());
  const SampleRuns runs(crew, count, before.work(), has_state);
  Runners sources(before, runs.threads()), free(after, runs.threads()),
      guided(after, runs.threads());
  // With all errors so far, and then the layer's own.
  std::vector<std::array<Difference, 2>> total(pairs.size());
  std::vector partial(runs.threads(), total);
  const auto run = [&](int thread, int64_t position) {
    const int64_t sample = has_state ? position : position * samples.count() / count;
    std::vector<std::vector<float>> wanted(pairs.size());
    Feed(samples, sample, source, source, sources[thread]);
    sources[thread].Run([&](int tensor, char*) {
      for (const size_t pair : of_source[tensor])
        ReadAs(sources[thread], *pairs[pair].first, pairs[pair].second->order, wanted[pair]);
    });
    std::vector<float> got;
    for (const bool is_guided : {false, true}) {
      if (is_guided && has_twins) break;
      Runner& runner = is_guided ? guided[thread] : free[thread];
      Feed(samples, sample, source, deployed, runner);
      runner.Run([&](int tensor, char* data) {
        const size_t pair = of_deployed[tensor];
        if (wanted[pair].empty()) return;
        got.resize(wanted[pair].size());
        evaluate::ReadReals(new_tensors[tensor], data, got);
        if (has_twins) Align(*pairs[pair].first, pairs[pair].second->order, wanted[pair], got);
        partial[thread][pair][is_guided ? 1 : 0].Add(wanted[pair], got);
        if (is_guided) evaluate::WriteReals<float>(new_tensors[tensor], wanted[pair], data);
      });
    }
  };
  NFORGE_RETURN_IF_ERROR(runs.ForEach(run, [&](int thread) {
    for (size_t pair = 0; pair < total.size(); ++pair) {
      for (const int kind : {0, 1})
        total[pair][kind].Add(std::exchange(partial[thread][pair][kind], {}));
    }
  }));
  for (size_t pair = 0; has_twins && pair < total.size(); ++pair) {
    const Difference& all = total[pair][0];
    if (all.count == 0) continue;
    neutron::v1::Accuracy::Layer& layer = *accuracy.add_worst_layers();
    layer.set_node(pairs[pair].first->node);
    layer.set_rms_error(std::sqrt(all.noise / all.count));
    layer.set_max_error(all.max_error);
    layer.set_deviation(
        std::sqrt(std::max(all.power - all.sum * all.sum / all.count, 0.0) / all.count));
  }
  std::vector<size_t> ranked;
  for (size_t pair = 0; pair < total.size(); ++pair) {
    if (total[pair][1].snr_db() < kMaxSnrDb) ranked.push_back(pair);
  }
  absl::flat_hash_map<std::string_view, neutron::v1::Accuracy::Step*> steps;
  for (const size_t pair : ranked) {
    neutron::v1::Accuracy::Step*& step = steps[pairs[pair].first->shown_name];
    if (step == nullptr) (step = accuracy.add_steps())->set_node(pairs[pair].first->shown_name);
    step->set_own_snr_db(
        std::min(step->has_own_snr_db() ? step->own_snr_db() : kMaxSnrDb, total[pair][1].snr_db()));
  }
  std::ranges::stable_sort(ranked, {}, [&total](size_t pair) { return total[pair][1].snr_db(); });
  for (const size_t pair : ranked) {
    const std::string& name = pairs[pair].first->shown_name;
    if (std::ranges::count(accuracy.worst_layers(), name, &neutron::v1::Accuracy::Layer::node) > 0)
      continue;
    neutron::v1::Accuracy::Layer& layer = *accuracy.add_worst_layers();
    layer.set_node(name);
    layer.set_snr_db(total[pair][0].snr_db());
    layer.set_own_snr_db(total[pair][1].snr_db());
    if (accuracy.worst_layers_size() == kMaxWorstLayers) break;
  }
  return absl::OkStatus();
}

}  // namespace nforge::core
