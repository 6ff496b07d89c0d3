#include "core/evaluate/crew.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <exception>
#include <mutex>

#include "core/base/refusal.h"
#include "core/base/threads.h"

namespace nforge::core::evaluate {
namespace {

absl::Status RunPieces(const Crew& crew, int64_t count, Crew::Task work, const Crew::Task* merge) {
  std::atomic<int64_t> next = 0;
  std::mutex mutex;
  std::condition_variable turn_changed;
  int64_t done = 0, failed = count;
  absl::Status status;
  std::exception_ptr exception;
  const auto ask_share = [&crew] { return crew.share ? std::max(crew.share(), 1) : crew.threads; };
  std::atomic<int> share = ask_share();
  const auto take_piece = [&](int thread) {
    if (thread >= share) {
      std::unique_lock lock(mutex);
      turn_changed.wait(lock, [&] { return thread < share || next >= count; });
    }
    return next++;
  };
  const auto serve = [&](int thread) {
    for (int64_t piece = take_piece(thread); piece < count; piece = take_piece(thread)) {
      std::exception_ptr own;
      try {
        work(thread, piece);
      } catch (...) {
        own = std::current_exception();
      }
      std::unique_lock lock(mutex);
      turn_changed.wait(lock, [&] { return merge == nullptr || done == piece || failed < piece; });
      if (failed < piece) return;
      absl::Status allowed;
      try {
        if (!own && merge != nullptr) (*merge)(thread, piece);
        if (!own && crew.on_progress) allowed = crew.on_progress(done + 1, count);
      } catch (...) {
        own = std::current_exception();
      }
      ++done;
      if (own || !allowed.ok()) {
        failed = piece;
        exception = own;
        status = allowed;
        next = count;
      }
      share = ask_share();
      turn_changed.notify_all();
    }
  };
  OnThreads(static_cast<int>(std::min<int64_t>(crew.threads, count)), serve);
  try {
    if (exception) std::rethrow_exception(exception);
  } catch (const Refusal& refusal) {
    return absl::InvalidArgumentError(refusal.what());
  }
  return status;
}

}  // namespace

absl::Status Crew::Run(int64_t count, Task work, Task merge) const {
  return RunPieces(*this, count, work, &merge);
}

absl::Status Crew::Run(int64_t count, Task work) const {
  return RunPieces(*this, count, work, nullptr);
}

}  // namespace nforge::core::evaluate
