#ifndef NFORGE_SERVER_RPC_REQUEST_RECORD_H_
#define NFORGE_SERVER_RPC_REQUEST_RECORD_H_

#include <grpcpp/server_context.h>

#include <functional>
#include <string>
#include <string_view>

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
  // It gets the error and the call's duration in seconds.
  void OnFailure(std::function<void(const absl::Status&, double)> note) {
    on_failure_ = std::move(note);
  }

  // Logs and counts the call, and returns the status to finish it with.
  grpc::Status Close(const absl::Status& status, const Reply* reply = nullptr) const;

 private:
  std::string_view rpc_;
  grpc::CallbackServerContext* context_;
  Telemetry* telemetry_;
  std::string id_;
  std::string tenant_;
  std::function<void(const absl::Status&, double)> on_failure_;
  Clock::time_point start_ = Clock::now();
};

}  // namespace nforge::server

#endif  // NFORGE_SERVER_RPC_REQUEST_RECORD_H_
