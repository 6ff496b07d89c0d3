#include "core/quantizer/statistics/tensor_statistics.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "core/base/status_macros.h"
#include "core/ir/mask.h"
#include "core/quantizer/statistics/factors.h"
#include "core/validate/noise.h"

namespace nforge::core::quantizer {
namespace {

constexpr double kMaxLayerInputBytes = 192 << 20;

void AddRowTops(std::span<const float> values, int64_t length, RowTops& tops) {
  for (size_t first = 0; first < values.size(); first += length) {
    const std::span<const float> row = values.subspan(first, length);
    float top = -INFINITY, least = INFINITY;
    for (const float value : row) {
      top = std::max(top, value);
      least = std::min(least, value);
    }
    // A row that is masked throughout has no scores to keep.
    if (top > -1e4F) {
      if (least <= top - ir::kMaskDepth) {
        tops.masks = true;
        least = top;
        for (const float value : row)
          least = value > top - ir::kMaskDepth ? std::min(least, value) : least;
      }
      tops.least_top = std::min<double>(tops.least_top, top);
      tops.unmasked = tops.unmasked.Union({least, top});
    } else {
      tops.masks = true;
    }
  }
}

class TensorMeasurer {
 public:
  TensorMeasurer(const FloatModel& model, std::span<const TensorId> measured, int64_t samples,
                 int threads)
      : program_(model.program),
        measured_(measured),
        needs_(program_.tensors.size()),
        parts_(threads + 1) {
    const Surroundings around(program_);
    const std::vector<int> producers = program_.Producers();
    for (const TensorId id : measured)
      needs_[id] = {.extremes = true, .variation = !around.is_before_layer[id]};
    for (const SoftmaxSite& site : FindSoftmaxes(model)) {
      needs_[program_.ops[site.softmax].inputs[0]].tops = true;
      for (const TensorId term : site.terms) {
        for (TensorId x = term; x >= 0 && model.IsActivation(x);) {
          needs_[x].tops = true;
          x = producers[x] >= 0 && program_.ops[producers[x]].kind == kReshape
                  ? program_.ops[producers[x]].inputs[0]
                  : -1;
        }
      }
    }
    PlanLayerInputs(samples);
    for (Part& part : parts_) {
      part.extremes.resize(needs_.size());
      part.tops.resize(needs_.size());
      part.variation.resize(needs_.size());
      part.squares.resize(needs_.size());
    }
  }

  std::vector<TensorId> Watched() const {
    std::vector<TensorId> watched;
    for (TensorId id = 0; id < std::ssize(needs_); ++id) {
      if (program_.constant(id) == nullptr &&
          (needs_[id].extremes || needs_[id].tops || !needs_[id].layers.empty()))
        watched.push_back(id);
    }
    return watched;
  }

  void Observe(int thread, int64_t sample, TensorId id, const TensorValues& tensor) {
    Part& part = parts_[thread];
    const Needs& needs = needs_[id];
    if (needs.extremes) {
      if (!part.extremes[id]) part.extremes[id] = std::make_unique<Extremes>();
      part.squares[id] += part.extremes[id]->Add(tensor.values, part.scratch);
    }
    if (needs.variation) part.variation[id].Add(tensor.values, tensor.values);
    if (needs.tops) AddRowTops(tensor.RowMajor(part.buffer), tensor.shape.back(), part.tops[id]);
    for (const TensorId layer : needs.layers) layer_inputs_[layer].Add(sample, tensor);
  }

  // Sums of real numbers depend on their order.
  void Merge(int thread) {
    for (const TensorId id : measured_) {
      parts_.back().squares[id] += std::exchange(parts_[thread].squares[id], 0);
      if (needs_[id].variation) parts_.back().variation[id].Take(parts_[thread].variation[id]);
    }
  }

  TensorStatistics Finish() && {
    TensorStatistics result = {std::move(parts_.back().extremes), std::move(parts_.back().squares),
                               std::move(parts_.back().tops), std::move(layer_inputs_)};
    for (const TensorId id : measured_) result.extremes[id] = std::make_unique<Extremes>();
    for (const Part& part : std::span(parts_).first(parts_.size() - 1)) {
      for (size_t id = 0; id < needs_.size(); ++id) {
        if (part.extremes[id]) result.extremes[id]->Add(*part.extremes[id]);
        RowTops& tops = result.tops[id];
        tops = {std::min(tops.least_top, part.tops[id].least_top),
                tops.unmasked.Union(part.tops[id].unmasked), tops.masks || part.tops[id].masks};
      }
    }
    for (const TensorId id : measured_)
      result.power[id] =
          (needs_[id].variation ? parts_.back().variation[id].signal() : result.power[id]) /
          std::max(result.extremes[id]->count(), 1.0);
    return result;
  }

 private:
  struct Needs {
    bool extremes = false, variation = false, tops = false;
    // The results of the layers that read it.
    std::vector<TensorId> layers;
  };

  struct Part {
    std::vector<std::unique_ptr<Extremes>> extremes;
    std::vector<RowTops> tops;
    std::vector<OutputDifference> variation;
    std::vector<double> squares;
    ColumnSums scratch;
    std::vector<float> buffer;
  };

  void PlanLayerInputs(int64_t samples) {
    const std::vector<int> first = FirstUsersOfWeights(program_);
    std::vector<int> users(first.size());
    for (const int position : first) ++users[position];
    std::vector<const Op*> layers;
    double bytes = 1;
    for (size_t position = 0; position < first.size(); ++position) {
      const Op& op = program_.ops[position];
      const int64_t own =
          IsLayer(op) && users[position] == 1 && program_.constant(op.inputs[0]) == nullptr
              ? LayerInputs::BytesFor(program_, op, samples)
              : 0;
      if (own > 0) layers.push_back(&op);
      bytes += static_cast<double>(own);
    }
    layer_inputs_.resize(needs_.size());
    for (const Op* layer : layers) {
      layer_inputs_[layer->output] = {program_, *layer, samples,
                                      std::min(kMaxLayerInputBytes / bytes, 1.0)};
      needs_[layer->inputs[0]].layers.push_back(layer->output);
    }
  }

  const ir::Program& program_;
  const std::span<const TensorId> measured_;
  std::vector<Needs> needs_;
  // One for each thread, and then the total.
  std::vector<Part> parts_;
  std::vector<LayerInputs> layer_inputs_;
};

}  // namespace

absl::StatusOr<TensorStatistics> MeasureTensors(const FloatModel& model,
                                                std::span<const TensorId> measured,
                                                const Samples& samples,
                                                const evaluate::Crew& crew) {
  TensorMeasurer measurer(model, measured, samples.count(), crew.threads);
  NFORGE_RETURN_IF_ERROR(FloatRuns(model, measurer.Watched(), samples)
                             .Run(crew, std::bind_front(&TensorMeasurer::Observe, &measurer),
                                  std::bind_front(&TensorMeasurer::Merge, &measurer)));
  return std::move(measurer).Finish();
}

}  // namespace nforge::core::quantizer
