#ifndef NFORGE_CORE_SAMPLES_SAMPLES_H_
#define NFORGE_CORE_SAMPLES_SAMPLES_H_

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/evaluate/runner.h"
#include "core/samples/npy.h"

namespace nforge::core {

// Inputs for a number of runs of one model. They stay in the form that the file has.
class Samples {
 public:
  struct Input : litert::Document::Tensor {
    // Another name that an array may have.
    std::string alias;
    // The model gets its own output here, so the samples need no array for it.
    bool is_state = false;
  };

  // `file` is an .npy, an .npz, or a zip archive of such files, which is what a folder is sent as.
  // `name` is for errors. `inputs` are the model's, with the names that users know. All values are
  // checked here. INVALID_ARGUMENT names the file, the array and what was expected. An array may
  // have a further axis in front, of separate sequences. Unless the model `has_state`, it must then
  // have the batch axis too, or a wrong shape could pass for that.
  static absl::StatusOr<Samples> Read(const SharedBytes& file, std::string_view name,
                                      std::vector<Input> inputs, bool has_state = false);

  int64_t count() const { return count_; }
  const std::vector<Input>& inputs() const { return inputs_; }

  // Whether a quantized input was given as its stored integers.
  bool has_stored_values() const { return has_stored_values_; }

  // Whether a float input was given as integers, as raw pixels are.
  bool HasIntegersForReals(size_t input) const;

  // Whether the input's array has no axis for the samples, so that several of its rows make one.
  bool FillsBatchWithRows(size_t input) const;

  // The largest finite absolute value that an input is given.
  double Magnitude(size_t input) const;

  // False for a state without an array, and for one of zeros. It is then fed back.
  bool Gives(int64_t sample, size_t input) const;

  // Writes one sample of one input, if it gives that, in the type of `port`, which has as many
  // elements.
  void Write(int64_t sample, size_t input, const litert::Document::Tensor& port, char* data) const;

  bool StartsSequence(int64_t sample) const;

  // All inputs that it gives, of a model that takes them in the same order and layout. A sample
  // that starts a sequence also resets the runner.
  void Feed(int64_t sample, evaluate::Runner& runner) const;

 private:
  class Reader;

  // The arrays of one file, one for each input.
  struct Part {
    int64_t first = 0;
    // Of each sequence. 0 if the file goes on with the one before it.
    int64_t steps = 0;
    std::vector<std::optional<NpyArray>> arrays;
  };

  const Part& PartOf(int64_t sample) const;

  std::vector<Input> inputs_;
  std::vector<Part> parts_;
  int64_t count_ = 0;
  bool has_stored_values_ = false;
  // The unpacked archives that the arrays point into.
  std::vector<SharedBytes> files_;
};

}  // namespace nforge::core

#endif  // NFORGE_CORE_SAMPLES_SAMPLES_H_
