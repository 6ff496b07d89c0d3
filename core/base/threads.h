#ifndef NFORGE_CORE_BASE_THREADS_H_
#define NFORGE_CORE_BASE_THREADS_H_

#include <exception>
#include <thread>
#include <vector>

namespace nforge {

// Calls `serve` with 0 on this thread, and with each further number below `count` on another. If
// the system has no room for those, they are left out, so each call must take what work there is.
template <typename Serve>
void OnThreads(int count, const Serve& serve) {
  std::vector<std::jthread> others;
  for (int thread = 1; thread < count; ++thread) {
    try {
      others.emplace_back(serve, thread);
    } catch (const std::exception&) {
      break;
    }
  }
  serve(0);
}

}  // namespace nforge

#endif  // NFORGE_CORE_BASE_THREADS_H_
