#ifndef NFORGE_CLIENT_LIBRARY_CHANNEL_H_
#define NFORGE_CLIENT_LIBRARY_CHANNEL_H_

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>

#include <functional>
#include <memory>

#include "client/library/remote_compiler.h"

namespace nforge {

// A connection to a daemon, with its credentials and its way of trying again.
class Channel {
 public:
  static absl::StatusOr<Channel> Open(RemoteSettings settings);

  const std::shared_ptr<grpc::Channel>& get() const { return channel_; }

  // Gives `attempt` a new context until it succeeds, or fails for a reason that waiting cannot
  // mend.
  absl::Status Call(const std::function<grpc::Status(grpc::ClientContext&)>& attempt,
                    const CallOptions& call = {}) const;

 private:
  Channel(RemoteSettings settings, std::shared_ptr<grpc::Channel> channel)
      : settings_(std::move(settings)), channel_(std::move(channel)) {}

  absl::Status Explain(const grpc::Status& status) const;

  RemoteSettings settings_;
  std::shared_ptr<grpc::Channel> channel_;
};

}  // namespace nforge

#endif  // NFORGE_CLIENT_LIBRARY_CHANNEL_H_
