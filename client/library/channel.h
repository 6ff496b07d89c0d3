#ifndef NFORGE_CLIENT_LIBRARY_CHANNEL_H_
#define NFORGE_CLIENT_LIBRARY_CHANNEL_H_

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>
#include <grpcpp/security/credentials.h>

#include <atomic>
#include <functional>
#include <memory>
#include <vector>

#include "client/library/remote_compiler.h"
#include "host/lock/mutex.h"
#include "neutron/v1/compile_service.grpc.pb.h"

namespace nforge {

// Connections to the daemons behind an address, with their credentials and their way of trying
// again. The first call goes to one at random, and later ones to the healthy ones in turn. It is
// safe to share between threads.
class Channel {
 public:
  using Stub = neutron::v1::CompileService::Stub;

  static absl::StatusOr<std::unique_ptr<Channel>> Open(RemoteSettings settings);

  // Gives `attempt` a new context until it succeeds, or fails for a reason that waiting cannot
  // mend.
  absl::Status Call(const std::function<grpc::Status(Stub&, grpc::ClientContext&)>& attempt,
                    const CallOptions& call = {});

  // One for each daemon that can be reached, healthy or not, for calls about what it alone knows.
  // It is never empty.
  std::vector<std::unique_ptr<Channel>> Replicas() const;

 private:
  Channel(RemoteSettings settings, std::shared_ptr<grpc::ChannelCredentials> credentials,
          std::string replica)
      : settings_(std::move(settings)),
        credentials_(std::move(credentials)),
        replica_(std::move(replica)) {}

  std::shared_ptr<grpc::Channel> Connect(const char* policy) const;
  // The channel that all calls share. If that is `failed`, a new one takes its place.
  std::shared_ptr<grpc::Channel> Current(const grpc::Channel* failed = nullptr);
  absl::Status Explain(const grpc::Status& status) const;

  const RemoteSettings settings_;
  const std::shared_ptr<grpc::ChannelCredentials> credentials_;
  // Empty if it balances.
  const std::string replica_;
  std::atomic<bool> has_called_ = false;
  Mutex mutex_;
  std::shared_ptr<grpc::Channel> channel_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace nforge

#endif  // NFORGE_CLIENT_LIBRARY_CHANNEL_H_
