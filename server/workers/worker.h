#ifndef SERVER_WORKERS_WORKER_H_
#define SERVER_WORKERS_WORKER_H_

#include <memory>
#include <string_view>

#include "neutron/v1/graph.pb.h"
#include "server/workers/channel.h"

namespace nforge::server {

// Carries out orders, as proto/neutron/worker/v1/worker.proto describes them.
class Worker {
 public:
  // Tells the daemon how far the samples are, and returns how many threads may go on.
  using Pace = std::function<int(std::string_view progress)>;

  // It throws std::bad_alloc. `pace` may be null.
  Frame Do(const Frame& in, const Pace& pace = nullptr);

 private:
  // The graph that it read last, since the order to compile that often comes next.
  uint64_t kept_id_ = 0;
  std::shared_ptr<const neutron::v1::Graph> kept_graph_;
};

// With this as its first argument, nforged is a worker, whose channel is standard input. The second
// says whether it enters the sandbox.
inline constexpr std::string_view kWorkerFlag = "--worker";
inline constexpr std::string_view kConfinedFlag = "--confined";
inline constexpr int kOutOfMemoryExitCode = 3;

// The first part of a frame that is not yet the reply, and whose second is the progress. The
// daemon's answer is the share of threads, in decimal. No message starts with this byte.
inline constexpr std::string_view kProgressMark("\0", 1);

// Returns the exit code.
int RunWorker(bool confined);

}  // namespace nforge::server

#endif  // SERVER_WORKERS_WORKER_H_
