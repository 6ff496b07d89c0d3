#ifndef NFORGE_CORE_VALIDATE_SAMPLE_RUNS_H_
#define NFORGE_CORE_VALIDATE_SAMPLE_RUNS_H_

#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/evaluate/crew.h"
#include "core/evaluate/runner.h"

namespace nforge::core {

// Divides samples into pieces for a Crew. The pieces depend on the model alone, so sums over them
// come out the same with any number of threads. A model with state gets its samples in order.
class SampleRuns {
 public:
  SampleRuns(evaluate::Crew crew, int64_t samples, int64_t work_per_sample, bool has_state);

  int threads() const { return crew_.threads; }

  // `run` is called for each sample, and `merge` after each piece, as Crew::Run describes.
  absl::Status ForEach(
      absl::FunctionRef<void(int thread, int64_t sample)> run,
      absl::FunctionRef<void(int thread)> merge = [](int) {}) const;

 private:
  evaluate::Crew crew_;
  int64_t samples_, piece_;
};

// A Runner for each thread, made when it is first needed.
class Runners {
 public:
  Runners(const evaluate::Executable& model, int threads) : model_(model), runners_(threads) {}

  evaluate::Runner& operator[](int thread) {
    if (!runners_[thread]) runners_[thread] = std::make_unique<evaluate::Runner>(model_);
    return *runners_[thread];
  }

 private:
  const evaluate::Executable& model_;
  std::vector<std::unique_ptr<evaluate::Runner>> runners_;
};

// Before a run, gives a model's passed states what the last run returned, or zeros.
void PassStates(std::span<const std::pair<int, int>> states, bool starts_sequence,
                evaluate::Runner& runner);

// INVALID_ARGUMENT if so many runs are over a request's limit.
absl::Status CheckWork(int64_t samples, const evaluate::Executable& model);

}  // namespace nforge::core

#endif  // NFORGE_CORE_VALIDATE_SAMPLE_RUNS_H_
