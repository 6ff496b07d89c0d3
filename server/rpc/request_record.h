#ifndef NFORGE_SERVER_RPC_REQUEST_RECORD_H_
#define NFORGE_SERVER_RPC_REQUEST_RECORD_H_

#include <grpcpp/server_context.h>

#include <functional>
#include <string>
#include <string_view>

#include "neutron/v1/compile_service.pb.h"
#include "server/session/reply.h"
#include "server/telemetry/telemetry.h"

namespace nforge::server {

// Gives a call its id, and its one line in the log.
class RequestRecord {
 public:
  RequestRecord(std::string_view rpc, grpc::CallbackServerContext& context, Telemetry& telemetry);

  const std::string& id() const { return id_; }
  const std::string& tenant() const { return tenant_; }
  void set_tenant(std::string tenant) { tenant_ = std::move(tenant); }
  // It gets the request's facts, with its duration, and its error or that it was a hit.
  using Listener = std::function<void(neutron::v1::Job, const absl::Status&)>;
  void OnFailureOrHit(Listener listener) { listener_ = std::move(listener); }

  // Logs and counts the call, and returns the status to finish it with.
  grpc::Status Close(const absl::Status& status, neutron::v1::Job facts = {},
                     const Reply* reply = nullptr) const;

 private:
  std::string_view rpc_;
  grpc::CallbackServerContext* context_;
  Telemetry* telemetry_;
  std::string id_;
  std::string tenant_;
  Listener listener_;
  Clock::time_point start_ = Clock::now();
};

}  // namespace nforge::server

#endif  // NFORGE_SERVER_RPC_REQUEST_RECORD_H_
