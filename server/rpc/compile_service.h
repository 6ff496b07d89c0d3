#ifndef NFORGE_SERVER_RPC_COMPILE_SERVICE_H_
#define NFORGE_SERVER_RPC_COMPILE_SERVICE_H_

#include "neutron/v1/compile_service.grpc.pb.h"
#include "server/scheduler/scheduler.h"
#include "server/telemetry/telemetry.h"

namespace nforge {

// Moves bytes between gRPC and the scheduler. No work is done on gRPC's threads.
class CompileService final : public neutron::v1::CompileService::CallbackService {
 public:
  CompileService(Scheduler& scheduler, Telemetry& telemetry)
      : scheduler_(scheduler), telemetry_(telemetry) {}

  grpc::ServerUnaryReactor* Compile(grpc::CallbackServerContext* context,
                                    const neutron::v1::CompileRequest* request,
                                    neutron::v1::CompileResponse* response) override;

  grpc::ServerBidiReactor<neutron::v1::CompileStreamRequest, neutron::v1::CompileStreamResponse>*
  CompileStream(grpc::CallbackServerContext* context) override;

 private:
  Scheduler& scheduler_;
  Telemetry& telemetry_;
};

}  // namespace nforge

#endif  // NFORGE_SERVER_RPC_COMPILE_SERVICE_H_
