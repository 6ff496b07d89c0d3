#ifndef NFORGE_CORE_EVALUATE_RUNNER_H_
#define NFORGE_CORE_EVALUATE_RUNNER_H_

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/evaluate/executable.h"

namespace nforge::core::evaluate {

// The memory and the state of one stream of runs. Each thread needs its own.
class Runner {
 public:
  // Gets each observed tensor when it has just been computed, and may overwrite it.
  using Observer = absl::FunctionRef<void(int tensor, char* data)>;

  explicit Runner(const Executable& model);

  const Executable& model() const { return model_; }

  // Of the first subgraph. Inputs and outputs last until the next run.
  char* data(int tensor) const { return frames_[0][tensor]; }
  char* input(size_t index) const { return data(model_.graph().inputs[index]); }
  const char* output(size_t index) const { return data(model_.graph().outputs[index]); }

  // Throws Refusal for values that an operator does not take, such as an index out of range.
  void Run(Observer observe);
  void Run() {
    Run([](int, char*) {});
  }

  // A run in parts, for a caller that takes many samples through each layer together. This goes on
  // until `stop` has been computed, and does not show that tensor. With -1 it goes to the end.
  void RunUntil(int stop, Observer observe);

  // Gives the state its first values again.
  void Reset();

 private:
  void RunStep(int routine, const Executable::Step& step);
  void Steer(int routine, const Executable::Step& step);
  // Copies the tensors `from` of one routine to the tensors `to` of another.
  void Pass(int source, std::span<const int> from, int target, std::span<const int> to);
  void Call(int caller, std::span<const int> arguments, int routine);

  const Executable& model_;
  std::vector<char> memory_;
  char* scratch_ = nullptr;
  // For each routine, where each of its tensors is.
  std::vector<std::vector<char*>> frames_;
  std::vector<std::optional<std::string>> variables_;
  std::vector<bool> was_called_;
  int64_t loop_steps_ = 0;
  // Of the first subgraph, within a run.
  size_t next_step_ = 0;
};

// A tensor's elements as the real values that they stand for.
void ReadReals(const Document::Tensor& tensor, const char* data, std::span<float> reals);

// Rounds as a QUANTIZE does, if the tensor is quantized. Integers saturate.
template <typename Real>
void WriteReals(const Document::Tensor& tensor, std::span<const Real> reals, char* data);

}  // namespace nforge::core::evaluate

#endif  // NFORGE_CORE_EVALUATE_RUNNER_H_
