#include "server/scheduler/scheduler.h"

#include <new>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/base/status_macros.h"

namespace nforge {

struct Scheduler::State {
  Request request;
  Job job;
};

void Scheduler::Submit(Request request) {
  Post(intake_, std::make_shared<State>(State{std::move(request), {}}), &Scheduler::LookUp);
}

// A step that fails leaves the reply to this function.
void Scheduler::Post(WorkerPool& pool, const std::shared_ptr<State>& state, Step step) {
  const bool accepted = pool.TryPost([this, state, step] {
    absl::Status status = absl::CancelledError("the request was cancelled");
    try {
      if (!state->request.is_cancelled()) status = (this->*step)(state);
    } catch (const std::bad_alloc&) {
      status = absl::ResourceExhaustedError("the server ran out of memory for this graph");
    } catch (const std::exception& error) {
      status = absl::InternalError(absl::StrCat("unexpected exception: ", error.what()));
    }
    if (!status.ok()) state->request.done(std::move(status));
  });
  if (!accepted)
    state->request.done(
        absl::ResourceExhaustedError("the server's queue is full; try again later"));
}

absl::Status Scheduler::LookUp(const std::shared_ptr<State>& state) {
  NFORGE_ASSIGN_OR_RETURN(state->job, state->request.load());
  NFORGE_ASSIGN_OR_RETURN(std::optional<CompileResult> cached, engine_.Lookup(state->job));
  if (cached) {
    state->request.done(*std::move(cached));
  } else {
    Post(compilers_, state, &Scheduler::Compile);
  }
  return absl::OkStatus();
}

absl::Status Scheduler::Compile(const std::shared_ptr<State>& state) {
  NFORGE_ASSIGN_OR_RETURN(CompileResult result, engine_.CompileAndStore(state->job));
  state->request.done(std::move(result));
  return absl::OkStatus();
}

}  // namespace nforge
