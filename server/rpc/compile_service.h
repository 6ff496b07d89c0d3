#ifndef NFORGE_SERVER_RPC_COMPILE_SERVICE_H_
#define NFORGE_SERVER_RPC_COMPILE_SERVICE_H_

#include <atomic>
#include <list>
#include <memory>

#include "host/lock/mutex.h"
#include "neutron/v1/compile_service.grpc.pb.h"
#include "server/auth/authenticator.h"
#include "server/session/services.h"
#include "server/telemetry/telemetry.h"

namespace nforge::server {

class GrpcCall;
class RequestRecord;

// For the unary call. A stream's chunks are smaller.
inline constexpr int kMaxMessageBytes = 16 << 20;

// Compile gets its request as bytes, so that nothing is parsed for a stranger or without room.
// The streams reply in bytes, so that artifacts are not copied.
using Generated = neutron::v1::CompileService;
using CompileServiceBase =
    Generated::WithRawCallbackMethod_Compile<Generated::WithRawCallbackMethod_CompileStream<
        Generated::WithRawCallbackMethod_WatchJob<Generated::WithCallbackMethod_ListJobs<
            Generated::WithCallbackMethod_CancelJob<Generated::WithCallbackMethod_GetCapabilities<
                Generated::WithCallbackMethod_Evict<Generated::Service>>>>>>>;

// Identifies each caller, and hands the call to a session.
class CompileService final : public CompileServiceBase {
 public:
  using Context = grpc::CallbackServerContext;

  CompileService(Services& services, const Authenticator& authenticator, Telemetry& telemetry)
      : services_(services), authenticator_(authenticator), telemetry_(telemetry) {}

  // From now on new compiles get UNAVAILABLE. Jobs can still be watched, listed and cancelled.
  void StopAccepting() { stopping_ = true; }
  void EndStalledCalls(Clock::duration patience);

  grpc::ServerUnaryReactor* Compile(Context* context, const grpc::ByteBuffer* request,
                                    grpc::ByteBuffer* response) override;
  grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>* CompileStream(
      Context* context) override;
  grpc::ServerWriteReactor<grpc::ByteBuffer>* WatchJob(Context* context,
                                                       const grpc::ByteBuffer* request) override;
  grpc::ServerUnaryReactor* ListJobs(Context* context, const neutron::v1::ListJobsRequest* request,
                                     neutron::v1::ListJobsResponse* response) override;
  grpc::ServerUnaryReactor* CancelJob(Context* context,
                                      const neutron::v1::CancelJobRequest* request,
                                      neutron::v1::CancelJobResponse* response) override;
  grpc::ServerUnaryReactor* GetCapabilities(
      Context* context, const neutron::v1::GetCapabilitiesRequest* request,
      neutron::v1::GetCapabilitiesResponse* response) override;
  grpc::ServerUnaryReactor* Evict(Context* context, const neutron::v1::EvictRequest* request,
                                  neutron::v1::EvictResponse* response) override;

 private:
  absl::StatusOr<Caller> Identify(const Context& context, RequestRecord& record) const;

  // Makes a call with its session, and gives `start` both unless the caller is refused.
  template <typename CallType, typename Start, typename... Arguments>
  CallType* Open(std::string_view rpc, Context& context, const Start& start,
                 Arguments&... arguments);

  // For calls that are answered at once.
  grpc::ServerUnaryReactor* Answer(std::string_view rpc, Context& context,
                                   const std::function<absl::Status(const Caller&)>& answer);

  Services& services_;
  const Authenticator& authenticator_;
  Telemetry& telemetry_;
  std::atomic<bool> stopping_ = false;
  Mutex mutex_;
  std::list<std::weak_ptr<GrpcCall>> calls_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace nforge::server

#endif  // NFORGE_SERVER_RPC_COMPILE_SERVICE_H_
