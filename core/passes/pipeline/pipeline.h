#ifndef NFORGE_CORE_PASSES_PIPELINE_PIPELINE_H_
#define NFORGE_CORE_PASSES_PIPELINE_PIPELINE_H_

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "core/evaluate/crew.h"
#include "core/ir/program.h"
#include "core/target/target.h"

namespace nforge::core {

// What the compiler's caller lends it, since it has no clock and no files. Each may be null.
struct PassHooks {
  // Asked before each pass. An error ends the compile.
  std::function<absl::Status()> check;
  // In seconds.
  std::function<double()> clock;
  // Gets what each pass made, as text, unless that is the same as the last time.
  std::function<void(std::string_view pass, std::string_view text)> dump;
  // After every pass, and not only before a model is written.
  bool verify = false;
  // For running samples.
  int threads = 1;
  // Told how far that is, from any of those threads, one at a time.
  std::function<void(std::string_view)> progress;
  // How many of those may work now, as other compiles come and go. It is asked in the same way.
  std::function<int()> share;
  // Told when the weights are in the partitions, so that the source need not stay in memory. It
  // must stay readable.
  std::function<void()> page_out;
};

struct PassSettings {
  const Target& target;
  bool runtime_converts_layouts = false;
  // It becomes part of a whole model, which TFLite Micro must be able to run.
  bool for_micro = false;
  ScratchGoal goal;
  // Forms that the converter is known to get wrong stay, because rewrites are off.
  bool keeps_defects = false;
};

// A pass that changes a program in place.
struct Pass {
  std::string_view name;
  ir::Phase takes;
  void (*run)(ir::Program&, const PassSettings&);
};

// Over all the clusters or partitions that the pass ran on.
struct PassTime {
  std::string_view stage;
  std::string_view pass;
  double seconds = 0;
};

// Every pass of a compile goes through this. Names are literals.
class Pipeline {
 public:
  Pipeline() = default;
  explicit Pipeline(PassHooks hooks) : hooks_(std::move(hooks)) {}

  // The passes that follow belong to this stage.
  void Enter(std::string_view stage) { stage_ = stage; }

  // A pass lasts until the next one begins. An error means that it must not run.
  absl::Status Begin(std::string_view pass);
  // What the current pass made. INTERNAL, with the pass's name, if that does not verify.
  absl::Status Made(const ir::Program& program);
  void Made(absl::FunctionRef<std::string()> text);

  // Begin, the pass itself, and Made.
  absl::Status Run(const Pass& pass, ir::Program& program, const PassSettings& settings);

  // Before so many bytes of weights are copied.
  void PageOut(uint64_t bytes) const;

  // For work on the side: it obeys the same deadline, and times and dumps nothing.
  Pipeline OnlyChecking() const {
    return Pipeline({.check = hooks_.check,
                     .threads = hooks_.threads,
                     .progress = hooks_.progress,
                     .share = hooks_.share});
  }

  // It reports progress as `activity`, and stops when the compile must.
  evaluate::Crew CrewFor(std::string_view activity) const;

  // Ends the current pass, and returns the times since the last call, in the order of first use.
  std::vector<PassTime> TakeTimes();

 private:
  void StopClock();

  PassHooks hooks_;
  std::string_view stage_;
  std::string_view pass_;
  std::string last_dump_;
  std::vector<PassTime> times_;
  // The current pass's entry there.
  size_t running_ = 0;
  double since_ = 0;
};

}  // namespace nforge::core

#endif  // NFORGE_CORE_PASSES_PIPELINE_PIPELINE_H_
