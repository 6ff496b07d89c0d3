#include "server/rpc/compile_service.h"

#include <chrono>
#include <optional>
#include <string>
#include <utility>

#include "core/base/status_macros.h"
#include "core/import/graph_file.h"
#include "core/import/limits.h"
#include "server/rpc/reply_chunks.h"

namespace nforge {
namespace {

namespace v1 = neutron::v1;

// Logs and counts one request.
class RequestRecord {
 public:
  RequestRecord(const grpc::CallbackServerContext& context, Telemetry& telemetry)
      : peer_(context.peer()), telemetry_(&telemetry) {}

  grpc::Status Close(const absl::StatusOr<CompileResult>& result) const {
    telemetry_->OnRequestDone(
        peer_, result,
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count());
    return {static_cast<grpc::StatusCode>(result.status().code()),
            std::string(result.status().message())};
  }

 private:
  std::string peer_;
  Telemetry* telemetry_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

void FillResponse(CompileResult result, v1::CompileResponse& response) {
  response.mutable_cache()->set_key(result.cache_key);
  response.mutable_cache()->set_hit(result.cache_hit);
  *response.mutable_report() = std::move(result.report);
  for (const Artifact& artifact : result.artifacts) {
    v1::Artifact& copy = *response.add_artifacts();
    copy.set_name(artifact.name);
    copy.set_data(artifact.data.view());
  }
}

// Reads, then waits for the scheduler, then writes: only one of these is under way at a time.
class StreamReactor final
    : public grpc::ServerBidiReactor<v1::CompileStreamRequest, v1::CompileStreamResponse> {
 public:
  StreamReactor(grpc::CallbackServerContext& context, Scheduler& scheduler, Telemetry& telemetry)
      : context_(context), scheduler_(scheduler), record_(context, telemetry) {
    StartRead(&request_);
  }

  void OnReadDone(bool ok) override {
    if (!ok) return Submit();
    if (const absl::Status status = Accept(); !status.ok()) return Reply(status);
    StartRead(&request_);
  }

  void OnWriteDone(bool ok) override {
    if (!ok) return Finish(grpc::Status::CANCELLED);
    if (!chunks_ || !chunks_->Next(response_)) return Finish(grpc::Status::OK);
    StartWrite(&response_);
  }

  void OnDone() override { delete this; }

 private:
  absl::Status Accept() {
    if (request_.has_options()) {
      if (options_) return absl::InvalidArgumentError("the options were sent twice");
      options_ = request_.options();
    }
    if (file_.size() + request_.graph_chunk().size() > kMaxGraphFileBytes) {
      return absl::ResourceExhaustedError("the graph file is over the limit of 2 GiB");
    }
    try {
      file_ += request_.graph_chunk();
    } catch (const std::bad_alloc&) {
      return absl::ResourceExhaustedError("the server ran out of memory for this graph");
    }
    return absl::OkStatus();
  }

  void Submit() {
    scheduler_.Submit({
        .load = [this]() -> absl::StatusOr<Job> {
          NFORGE_ASSIGN_OR_RETURN(auto graph, ParseGraphFile(std::exchange(file_, {})));
          return Job{std::move(graph), options_.value_or(v1::CompileOptions())};
        },
        .is_cancelled = [this] { return context_.IsCancelled(); },
        .done = [this](absl::StatusOr<CompileResult> result) { Reply(std::move(result)); },
    });
  }

  void Reply(absl::StatusOr<CompileResult> result) {
    const grpc::Status status = record_.Close(result);
    if (!result.ok()) return Finish(status);
    chunks_.emplace(*std::move(result));
    OnWriteDone(true);
  }

  grpc::CallbackServerContext& context_;
  Scheduler& scheduler_;
  const RequestRecord record_;
  v1::CompileStreamRequest request_;
  std::optional<v1::CompileOptions> options_;
  std::string file_;
  std::optional<ReplyChunks> chunks_;
  v1::CompileStreamResponse response_;
};

}  // namespace

grpc::ServerUnaryReactor* CompileService::Compile(grpc::CallbackServerContext* context,
                                                  const v1::CompileRequest* request,
                                                  v1::CompileResponse* response) {
  grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
  scheduler_.Submit({
      // gRPC owns the request until the reply is sent.
      .load =
          [request] {
            return Job{{std::shared_ptr<void>(), &request->graph()}, request->options()};
          },
      .is_cancelled = [context] { return context->IsCancelled(); },
      .done =
          [reactor, response,
           record = RequestRecord(*context, telemetry_)](absl::StatusOr<CompileResult> result) {
            const grpc::Status status = record.Close(result);
            if (result.ok()) FillResponse(*std::move(result), *response);
            reactor->Finish(status);
          },
  });
  return reactor;
}

grpc::ServerBidiReactor<v1::CompileStreamRequest, v1::CompileStreamResponse>*
CompileService::CompileStream(grpc::CallbackServerContext* context) {
  return new StreamReactor(*context, scheduler_, telemetry_);
}

}  // namespace nforge
