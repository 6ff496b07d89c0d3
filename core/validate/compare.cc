#include "core/validate/compare.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "core/base/status_macros.h"
#include "core/base/strided_copy.h"
#include "core/base/text.h"
#include "core/validate/noise.h"
#include "core/validate/sample_runs.h"

namespace nforge::core {
namespace {

using evaluate::Executable;
using evaluate::Runner;

constexpr int64_t kLayerSamples = 4;
constexpr size_t kMaxWorstLayers = 10;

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

// The real values of a source's tensor, in the order that the deployed model has them.
void ReadAs(const Runner& runner, const Runnable::Layer& layer, const Permutation& order,
            std::vector<float>& reals) {
  const litert::Document::Tensor& tensor = runner.model().graph().tensors[layer.tensor];
  reals.resize(NumElements(tensor.shape));
  evaluate::ReadReals(tensor, runner.data(layer.tensor), reals);
  if (layer.order == order) return;
  const std::vector<float> own = reals;
  Reorder(reinterpret_cast<const char*>(own.data()), layer.shape, layer.order, order, sizeof(float),
          reinterpret_cast<char*>(reals.data()));
}

void Feed(const Samples& samples, int64_t sample, const Runnable& source, const Runnable& deployed,
          Runner& runner) {
  PassStates(source.passed_states, samples.StartsSequence(sample), runner);
  if (samples.StartsSequence(sample)) runner.Reset();
  for (size_t input = 0; input < samples.inputs().size(); ++input) {
    if (samples.inputs()[input].is_state) continue;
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
  return absl::InternalError("the written model has other inputs or outputs than its source");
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
                                                     const evaluate::Crew& crew) {
  NFORGE_ASSIGN_OR_RETURN(const Executable before, Executable::Prepare(source.document));
  NFORGE_ASSIGN_OR_RETURN(const Executable after, Executable::Prepare(deployed.document));
  NFORGE_RETURN_IF_ERROR(CheckSamePorts(before, after));
  NFORGE_RETURN_IF_ERROR(CheckWork(samples.count(), before));
  const SampleRuns runs(crew, samples.count(), before.work(),
                        before.has_state() || after.has_state() || !source.passed_states.empty());
  std::vector<OutputDifference> total;
  total.reserve(before.graph().outputs.size());
  for (size_t i = 0; i < before.graph().outputs.size(); ++i)
    total.emplace_back(ClassesOf(before.output(i)));
  std::vector partial(runs.threads(), total);
  Runners sources(before, runs.threads()), results(after, runs.threads());
  const auto run = [&](int thread, int64_t sample) {
    Feed(samples, sample, source, source, sources[thread]);
    sources[thread].Run();
    Feed(samples, sample, source, deployed, results[thread]);
    results[thread].Run();
    std::vector<float> wanted, got;
    for (size_t i = 0; i < total.size(); ++i) {
      ReadAs(sources[thread],
             {.tensor = before.graph().outputs[i], .shape = before.output(i).shape},
             PortOrder(deployed.outputs_channels_last, i), wanted);
      // Integers that the source does not scale mean the same in the deployed model.
      const bool is_plain =
          before.output(i).type != litert::TensorType::FLOAT32 && before.output(i).scales.empty();
      got.resize(wanted.size());
      evaluate::ReadReals(
          is_plain ? litert::Document::Tensor{.type = after.output(i).type} : after.output(i),
          results[thread].output(i), got);
      partial[thread][i].Add(wanted, got);
    }
  };
  NFORGE_RETURN_IF_ERROR(runs.ForEach(run, [&](int thread) {
    for (size_t i = 0; i < total.size(); ++i) total[i].Take(partial[thread][i]);
  }));
  neutron::v1::Accuracy accuracy;
  accuracy.set_samples(samples.count());
  for (size_t i = 0; i < total.size(); ++i) {
    neutron::v1::Accuracy::Output& output = *accuracy.add_outputs();
    output.set_name(AsUtf8(before.output(i).name));
    output.set_snr_db(total[i].snr_db());
    output.set_max_error(total[i].max_error());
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
        (!layer.order.empty() && layer.order.size() != original->shape.size()) ||
        old_tensors[original->tensor].data.size() > 0)
      continue;
    of_source[original->tensor].push_back(of_deployed[layer.tensor] = pairs.size());
    in_source[original->tensor] = in_deployed[layer.tensor] = true;
    pairs.emplace_back(original, &layer);
  }
  if (pairs.empty()) return absl::OkStatus();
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
      Runner& runner = is_guided ? guided[thread] : free[thread];
      Feed(samples, sample, source, deployed, runner);
      runner.Run([&](int tensor, char* data) {
        const size_t pair = of_deployed[tensor];
        if (wanted[pair].empty()) return;
        got.resize(wanted[pair].size());
        evaluate::ReadReals(new_tensors[tensor], data, got);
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
  std::vector<size_t> ranked;
  for (size_t pair = 0; pair < total.size(); ++pair) {
    if (total[pair][1].snr_db() < kMaxSnrDb) ranked.push_back(pair);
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
