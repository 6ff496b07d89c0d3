#ifndef SERVER_WORKERS_CHANNEL_H_
#define SERVER_WORKERS_CHANNEL_H_

#include <functional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "core/base/shared_bytes.h"

namespace nforge::server {

// The parts of one message.
using Frame = std::vector<SharedBytes>;

// One end of the socket between the daemon and a worker. A part that is in a memory file crosses as
// that file's descriptor, and any other as bytes.
class Channel {
 public:
  // Asked every few milliseconds of a transfer or a wait. Its error ends that, and the channel's
  // use.
  using Check = std::function<absl::Status()>;

  // It takes the socket over.
  explicit Channel(int socket) : socket_(socket) {}
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel();

  // Both are UNAVAILABLE once the other end is gone. `check` may be null.
  absl::Status Send(const Frame& frame, const Check& check) const;
  // The daemon takes no files, and no more bytes than a worker can hold.
  absl::StatusOr<Frame> Receive(bool takes_files, uint64_t max_bytes, const Check& check) const;

 private:
  const int socket_;
};

}  // namespace nforge::server

#endif  // SERVER_WORKERS_CHANNEL_H_
