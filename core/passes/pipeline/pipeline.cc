#include "core/passes/pipeline/pipeline.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/base/status_macros.h"
#include "core/graph/limits.h"
#include "core/ir/text_form.h"
#include "core/ir/verify.h"

namespace nforge::core {

void Pipeline::StopClock() {
  if (!hooks_.clock) return;
  const double started = std::exchange(since_, hooks_.clock());
  if (!times_.empty()) times_[running_].seconds += since_ - started;
}

absl::Status Pipeline::Begin(std::string_view pass) {
  StopClock();
  pass_ = pass;
  running_ = std::ranges::find(times_, pass, &PassTime::pass) - times_.begin();
  if (running_ == times_.size()) times_.push_back({stage_, pass});
  return hooks_.check ? hooks_.check() : absl::OkStatus();
}

absl::Status Pipeline::Made(const ir::Program& program) {
  Made([&program] { return ir::ToText(program); });
  absl::Status status = hooks_.verify ? ir::Verify(program) : absl::OkStatus();
  if (status.ok()) return status;
  return absl::InternalError(absl::StrCat("after the pass ", pass_, ", ", status.message()));
}

void Pipeline::Made(absl::FunctionRef<std::string()> text) {
  if (!hooks_.dump) return;
  StopClock();
  if (std::string made = text(); made != last_dump_) {
    last_dump_ = std::move(made);
    hooks_.dump(pass_, last_dump_);
  }
  // Dumping is not the pass's time.
  if (hooks_.clock) since_ = hooks_.clock();
}

absl::Status Pipeline::Run(const Pass& pass, ir::Program& program, const PassSettings& settings) {
  if (program.phase != pass.takes) {
    return absl::InternalError(absl::StrCat("the pass ", pass.name, " takes the phase ",
                                            Name(pass.takes), ", not ", Name(program.phase)));
  }
  NFORGE_RETURN_IF_ERROR(Begin(pass.name));
  pass.run(program, settings);
  return Made(program);
}

void Pipeline::PageOut(uint64_t bytes) const {
  if (hooks_.page_out && bytes >= kLargeFileBytes) hooks_.page_out();
}

evaluate::Crew Pipeline::CrewFor(std::string_view activity) const {
  return {hooks_.threads,
          [this, activity](int64_t done, int64_t total) {
            if (hooks_.progress)
              hooks_.progress(absl::StrCat(activity, ", ", 100 * done / total, "%"));
            return hooks_.check ? hooks_.check() : absl::OkStatus();
          },
          hooks_.share};
}

std::vector<PassTime> Pipeline::TakeTimes() {
  StopClock();
  return std::exchange(times_, {});
}

}  // namespace nforge::core
