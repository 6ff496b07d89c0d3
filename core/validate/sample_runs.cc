#include "core/validate/sample_runs.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/base/refusal.h"
#include "core/graph/limits.h"

namespace nforge::core {

SampleRuns::SampleRuns(evaluate::Crew crew, int64_t samples, int64_t work_per_sample,
                       bool has_state)
    : crew_(std::move(crew)), samples_(samples) {
  // About a millisecond, so that waiting for a turn to merge hardly counts.
  constexpr int64_t kPieceWork = 20'000'000;
  piece_ = std::clamp<int64_t>(kPieceWork / (work_per_sample + 1), 1, CeilDiv(samples, 16));
  crew_.threads =
      has_state ? 1 : static_cast<int>(std::min<int64_t>(crew_.threads, CeilDiv(samples, piece_)));
}

absl::Status SampleRuns::ForEach(absl::FunctionRef<void(int, int64_t)> run,
                                 absl::FunctionRef<void(int)> merge) const {
  return crew_.Run(
      CeilDiv(samples_, piece_),
      [&](int thread, int64_t piece) {
        for (int64_t sample = piece * piece_; sample < std::min(samples_, (piece + 1) * piece_);
             ++sample) {
          try {
            run(thread, sample);
          } catch (const Refusal& refusal) {
            Refuse("sample ", sample, " cannot be run: ", refusal.what());
          }
        }
      },
      [&](int thread, int64_t) { merge(thread); });
}

void PassStates(std::span<const std::pair<int, int>> states, bool starts_sequence,
                evaluate::Runner& runner) {
  // An output may be another state's input.
  std::vector<std::vector<float>> values;
  for (const auto& [input, output] : states) {
    std::vector<float>& own = values.emplace_back(NumElements(runner.model().output(output).shape));
    if (!starts_sequence)
      evaluate::ReadReals(runner.model().output(output), runner.output(output), own);
  }
  for (size_t i = 0; i < states.size(); ++i)
    evaluate::WriteReals<float>(runner.model().input(states[i].first), values[i],
                                runner.input(states[i].first));
}

absl::Status CheckWork(int64_t samples, const evaluate::Executable& model) {
  const auto most = static_cast<int64_t>(kMaxSampleWork / static_cast<double>(model.work() + 1000));
  if (samples <= most) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      "there are ", samples, " samples, and the limit for a model of this size is ", most));
}

}  // namespace nforge::core
