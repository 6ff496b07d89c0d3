#include "client/library/remote_compiler.h"

#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "client/library/channel.h"
#include "client/library/outgoing_model.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"

namespace nforge {
namespace {

namespace v1 = neutron::v1;
using Stub = Channel::Stub;

// Long enough for the first retries to find the job still running.
constexpr uint32_t kLingerSeconds = 3;

// Collects the parts of a stream's reply.
class Reply {
 public:
  explicit Reply(const CallOptions& call) : call_(&call) {}

  const std::string& job_id() const { return job_id_; }

  void Add(const v1::CompileStreamResponse& part) {
    if (part.has_job()) {
      job_id_ = part.job().id();
      const v1::JobStage stage = part.job().stage();
      Progress(stage == v1::JOB_STAGE_CONVERTING ? "converting"
               : stage == v1::JOB_STAGE_QUEUED   ? "queued"
               : part.job().progress().empty()   ? "compiling"
                                                 : Printable(part.job().progress()));
    } else if (part.has_cache()) {
      result_.cache_hit = part.cache().hit();
      Progress("downloading");
    } else if (part.has_artifact_chunk()) {
      const v1::Artifact& chunk = part.artifact_chunk();
      if (files_.empty() || files_.back().first != chunk.name())
        files_.emplace_back(chunk.name(), "");
      // Growing would copy it again and again.
      constexpr uint64_t kMostReserved = uint64_t{2} << 30;
      if (chunk.whole_size() > 0)
        files_.back().second.reserve(std::min(chunk.whole_size(), kMostReserved));
      files_.back().second += chunk.data();
    }
    report_ += part.report_chunk();
  }

  void Progress(std::string_view text) const {
    if (call_->on_progress) call_->on_progress(text);
  }

  absl::StatusOr<CompileResult> Result() && {
    if (report_.empty() || !result_.report.ParseFromString(report_))
      return absl::InternalError("the server's reply has no valid report");
    for (auto& [name, data] : files_)
      result_.artifacts.push_back({std::move(name), SharedBytes(std::move(data))});
    return std::move(result_);
  }

 private:
  const CallOptions* call_;
  std::string job_id_;
  std::string report_;
  std::vector<std::pair<std::string, std::string>> files_;
  CompileResult result_;
};

class GrpcCompiler final : public RemoteCompiler {
 public:
  explicit GrpcCompiler(std::unique_ptr<Channel> channel) : channel_(std::move(channel)) {}

  absl::StatusOr<CompileResult> Compile(std::string_view file, const v1::CompileOptions& options,
                                        const CallOptions& call) override {
    NFORGE_ASSIGN_OR_RETURN(Reply reply, Stream(file, options, call, /*detach=*/false));
    return std::move(reply).Result();
  }

  absl::StatusOr<std::string> Detach(std::string_view file, const v1::CompileOptions& options,
                                     const CallOptions& call) override {
    NFORGE_ASSIGN_OR_RETURN(const Reply reply, Stream(file, options, call, /*detach=*/true));
    return Printable(reply.job_id());
  }

  absl::StatusOr<CompileResult> Attach(const std::string& job_id,
                                       const CallOptions& call) override {
    v1::WatchJobRequest request;
    request.set_id(Printable(job_id));
    request.set_documents(call.job.documents());
    request.set_report_page(call.job.report_page());
    Reply reply(call);
    const auto attempt = [&](Stub& stub, grpc::ClientContext& context) {
      reply = Reply(call);
      const auto stream = stub.WatchJob(&context, request);
      for (v1::CompileStreamResponse part; stream->Read(&part);) reply.Add(part);
      return stream->Finish();
    };
    NFORGE_RETURN_IF_ERROR(
        AskUntilFound([&](Channel& replica) { return replica.Call(attempt, call); }));
    return std::move(reply).Result();
  }

  absl::StatusOr<v1::GetCapabilitiesResponse> GetCapabilities() override {
    return Unary(*channel_, &Stub::GetCapabilities, v1::GetCapabilitiesRequest());
  }

  absl::StatusOr<v1::ListJobsResponse> ListJobs() override {
    v1::ListJobsResponse all;
    // One daemon may have two addresses.
    absl::flat_hash_set<std::string> seen;
    for (const std::unique_ptr<Channel>& replica : channel_->Replicas()) {
      NFORGE_ASSIGN_OR_RETURN(const v1::ListJobsResponse list,
                              Unary(*replica, &Stub::ListJobs, v1::ListJobsRequest()));
      for (const v1::Job& job : list.jobs()) {
        if (seen.insert(job.id()).second) *all.add_jobs() = job;
      }
    }
    return all;
  }

  absl::Status CancelJob(const std::string& job_id) override {
    v1::CancelJobRequest request;
    request.set_id(Printable(job_id));
    return AskUntilFound(
        [&](Channel& replica) { return Unary(replica, &Stub::CancelJob, request).status(); });
  }

  absl::StatusOr<bool> Evict(const v1::EvictRequest& request) override {
    bool found = false;
    for (const std::unique_ptr<Channel>& replica : channel_->Replicas()) {
      NFORGE_ASSIGN_OR_RETURN(const v1::EvictResponse response,
                              Unary(*replica, &Stub::Evict, request));
      found |= response.found();
    }
    return found;
  }

 private:
  template <typename Request, typename Response>
  static absl::StatusOr<Response> Unary(Channel& channel,
                                        grpc::Status (Stub::*method)(grpc::ClientContext*,
                                                                     const Request&, Response*),
                                        const Request& request) {
    Response response;
    NFORGE_RETURN_IF_ERROR(channel.Call([&](Stub& stub, grpc::ClientContext& context) {
      return (stub.*method)(&context, request, &response);
    }));
    return response;
  }

  // A job is known to the replica that runs it.
  absl::Status AskUntilFound(const std::function<absl::Status(Channel&)>& ask) const {
    absl::Status status;
    for (const std::unique_ptr<Channel>& replica : channel_->Replicas()) {
      const absl::Status answer = ask(*replica);
      if (!absl::IsNotFound(answer) && !absl::IsUnavailable(answer)) return answer;
      status.Update(answer);
    }
    return status;
  }

  // A retry sends the same request. It finds its blobs uploaded, and its work running or cached.
  absl::StatusOr<Reply> Stream(std::string_view file, const v1::CompileOptions& options,
                               const CallOptions& call, bool detach) {
    NFORGE_ASSIGN_OR_RETURN(OutgoingModel model, OutgoingModel::From(file));
    model.AddBlobs(call.samples);
    v1::CompileStreamRequest first;
    *first.mutable_start()->mutable_file() = model.file();
    *first.mutable_start()->mutable_options() = options;
    v1::JobOptions& job = *first.mutable_start()->mutable_job() = call.job;
    job.set_detach(detach);
    if (job.linger_seconds() == 0) job.set_linger_seconds(kLingerSeconds);

    Reply reply(call);
    const auto attempt = [&](Stub& stub, grpc::ClientContext& context) {
      reply = Reply(call);
      const auto stream = stub.CompileStream(&context);
      uint64_t sent = 0;
      const auto write = [&](const v1::CompileStreamRequest& request) {
        reply.Progress(absl::StrCat("uploading, ",
                                    FormatBytes(sent += request.chunk().data().size()), " sent"));
        return stream->Write(request);
      };
      // After a failed write the server has answered already, and Finish tells how.
      bool can_write = stream->Write(first);
      for (v1::CompileStreamResponse part; stream->Read(&part);) {
        for (const v1::MissingBlob& wanted : part.missing().blobs()) {
          if (can_write && !model.Send(wanted, write)) {
            can_write = false;
            stream->WritesDone();
          }
        }
        reply.Add(part);
      }
      return stream->Finish();
    };
    NFORGE_RETURN_IF_ERROR(channel_->Call(attempt, call));
    return reply;
  }

  const std::unique_ptr<Channel> channel_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<RemoteCompiler>> MakeRemoteCompiler(RemoteSettings settings) {
  NFORGE_ASSIGN_OR_RETURN(std::unique_ptr<Channel> channel, Channel::Open(std::move(settings)));
  return std::make_unique<GrpcCompiler>(std::move(channel));
}

}  // namespace nforge
