#ifndef NFORGE_CORE_QUANTIZER_MODEL_FLOAT_RUNS_H_
#define NFORGE_CORE_QUANTIZER_MODEL_FLOAT_RUNS_H_

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "core/quantizer/model/float_model.h"
#include "core/samples/samples.h"
#include "core/validate/sample_runs.h"

namespace nforge::core::quantizer {

// A tensor's values during one run. An observer may change them.
struct TensorValues {
  // For each of the tensor's axes, in elements.
  Dims Strides() const;
  // `buffer` holds them if they are not in that order already.
  std::span<const float> RowMajor(std::vector<float>& buffer) const;

  std::span<float> values;
  Shape shape;
  // Its axes from the outermost in memory to the innermost.
  Permutation order;
};

// Runs a float model on samples, with its state kept from each to the next.
class FloatRuns {
 public:
  using Observer =
      absl::FunctionRef<void(int thread, int64_t sample, TensorId, const TensorValues&)>;

  // `watched` has the activations that observers get. It throws Refusal.
  FloatRuns(const FloatModel& model, std::span<const TensorId> watched, const Samples& samples);

  const evaluate::Executable& executable() const { return executable_; }

  // `merge` is as for SampleRuns. At most `most` samples are run: evenly spread ones, or for a
  // model with state the first.
  absl::Status Run(
      const evaluate::Crew& crew, Observer observe,
      absl::FunctionRef<void(int thread)> merge = [](int) {}, int64_t most = INT64_MAX) const;

  // Takes `count` samples of a model without state, the same as Run's, through one layer after the
  // other. At each of the watched `stops`, in the model's order, `gather` gets all samples' values,
  // then `conclude` is called, and only then does `observe` get them.
  absl::Status RunTogether(const evaluate::Crew& crew, int64_t count,
                           std::span<const TensorId> stops, Observer gather,
                           absl::FunctionRef<void(TensorId)> conclude, Observer observe) const;

 private:
  struct Watched {
    TensorId id = -1;
    Shape shape;
    Permutation order;
  };

  void Show(int thread, int64_t sample, int tensor, char* data, Observer observe) const;

  const Samples& samples_;
  std::vector<FloatModel::State> states_;
  std::vector<std::vector<double>> first_values_;
  evaluate::Executable executable_;
  // By the executable's tensors.
  std::vector<std::vector<Watched>> watched_;
  // By the model's.
  std::vector<int> tensor_of_;
};

}  // namespace nforge::core::quantizer

#endif  // NFORGE_CORE_QUANTIZER_MODEL_FLOAT_RUNS_H_
