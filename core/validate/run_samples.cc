#include "core/validate/run_samples.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "core/graph/limits.h"
#include "core/validate/sample_runs.h"

namespace nforge::core {

absl::StatusOr<std::vector<std::pair<std::string, SharedBytes>>> RunSamples(
    const Runnable& model, const Samples& samples, const evaluate::Crew& crew) {
  NFORGE_ASSIGN_OR_RETURN(const evaluate::Executable executable,
                          evaluate::Executable::Prepare(model.document));
  struct Output {
    bool is_real = false;
    int64_t header = 0, bytes = 0;
    std::string file;
  };
  std::vector<Output> outputs(executable.graph().outputs.size());
  uint64_t total = 0;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const litert::Document::Tensor& port = executable.output(i);
    Output& output = outputs[i];
    output.is_real = !port.scales.empty() && port.scales[0] != 0 && !samples.has_stored_values();
    const DataType type = output.is_real ? DataType::kFloat32 : litert::DataTypeOf(port.type);
    if (type == DataType::kUnspecified)
      return absl::FailedPreconditionError(
          absl::StrCat("the output ", Quoted(port.name), " holds no numbers"));
    Shape all = port.shape;
    if (!all.empty() && all[0] == 1) all.erase(all.begin());
    all.insert(all.begin(), samples.count());
    output.bytes = NumElements(port.shape) * ByteSize(type);
    total += std::min<uint64_t>(NumElements({output.bytes, samples.count()}), kMaxSampleBytes + 1);
    if (total > kMaxSampleBytes)
      return absl::InvalidArgumentError(
          "the outputs would take over 2 GiB. Run fewer samples at a time");
    output.file = NpyHeader(type, all);
    output.header = std::ssize(output.file);
    output.file.resize(output.header + output.bytes * samples.count());
  }
  const SampleRuns runs(crew, samples.count(), executable.work(),
                        executable.has_state() || !model.passed_states.empty());
  Runners runners(executable, runs.threads());
  NFORGE_RETURN_IF_ERROR(runs.ForEach([&](int thread, int64_t sample) {
    evaluate::Runner& runner = runners[thread];
    PassStates(model.passed_states, samples.StartsSequence(sample), runner);
    samples.Feed(sample, runner);
    runner.Run();
    for (size_t i = 0; i < outputs.size(); ++i) {
      char* place = outputs[i].file.data() + outputs[i].header + sample * outputs[i].bytes;
      if (outputs[i].is_real) {
        evaluate::ReadReals(executable.output(i), runner.output(i),
                            {reinterpret_cast<float*>(place), outputs[i].bytes / sizeof(float)});
      } else {
        std::copy_n(runner.output(i), outputs[i].bytes, place);
      }
    }
  }));
  std::vector<std::pair<std::string, SharedBytes>> files;
  std::set<std::string> taken;
  for (size_t i = 0; i < outputs.size(); ++i) {
    // A zip archive has no absolute paths, and NumPy would find only one of two equal names.
    std::string name = Printable(executable.output(i).name, 1000);
    name.erase(0, name.find_first_not_of('/'));
    if (name.empty()) name = absl::StrCat("arr_", i);
    while (!taken.insert(name).second) absl::StrAppend(&name, "_", i);
    files.emplace_back(name + ".npy", SharedBytes(std::move(outputs[i].file)));
  }
  return files;
}

}  // namespace nforge::core
