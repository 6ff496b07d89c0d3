#include "server/rpc/compile_service.h"

#include <grpc/grpc_security_constants.h>

#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "host/pool/guarded.h"
#include "server/rpc/reactors.h"

namespace nforge::server {
namespace {

namespace v1 = neutron::v1;

std::string_view View(const grpc::string_ref& text) { return {text.data(), text.size()}; }

std::string_view Metadata(const grpc::CallbackServerContext& context, const char* key) {
  const auto found = context.client_metadata().find(key);
  return found == context.client_metadata().end() ? std::string_view() : View(found->second);
}

// The common name, or else the first alternative name.
std::string CertificateName(const grpc::CallbackServerContext& context) {
  const std::shared_ptr<const grpc::AuthContext> auth = context.auth_context();
  for (const char* property : {GRPC_X509_CN_PROPERTY_NAME, GRPC_X509_SAN_PROPERTY_NAME}) {
    for (const grpc::string_ref& value :
         auth ? auth->FindPropertyValues(property) : std::vector<grpc::string_ref>()) {
      if (!value.empty()) return Printable(View(value), 4096);
    }
  }
  return "";
}

Clock::time_point DeadlineOf(const grpc::CallbackServerContext& context, Clock::duration longest) {
  return Clock::now() +
         std::min<Clock::duration>(context.deadline() - std::chrono::system_clock::now(), longest);
}

// For the status page. A client that has left was not refused.
void NoteUnlessJob(RequestRecord& record, Scheduler& scheduler) {
  record.OnFailureOrHit(
      [&scheduler, tenant = record.tenant()](v1::Job request, const absl::Status& error) {
        if (error.ok()) return scheduler.NoteHit(tenant, std::move(request));
        if (!absl::IsCancelled(error)) scheduler.NoteRefusal(tenant, std::move(request), error);
      });
}

}  // namespace

absl::StatusOr<Caller> CompileService::Identify(const Context& context,
                                                RequestRecord& record) const {
  absl::StatusOr<Caller> caller =
      authenticator_.Identify({Metadata(context, "authorization"),
                               Metadata(context, "nforge-tenant"), CertificateName(context)},
                              host::kDefaultTenant);
  if (caller.ok()) {
    record.set_tenant(caller->tenant);
  } else {
    telemetry_.OnRefusal("credentials");
  }
  return caller;
}

template <typename CallType, typename Start, typename... Arguments>
CallType* CompileService::Open(std::string_view rpc, Context& context, const Start& start,
                               Arguments&... arguments) {
  RequestRecord record(rpc, context, telemetry_);
  v1::Job job;
  job.set_id(record.id());
  job.set_start_unix_ms(absl::ToUnixMillis(absl::Now()));
  const bool explains_failure = !Metadata(context, "nforge-explains-failure").empty();
  const absl::StatusOr<Session::Facts> facts = [&]() -> absl::StatusOr<Session::Facts> {
    NFORGE_ASSIGN_OR_RETURN(const Caller caller, Identify(context, record));
    // Only now, so that a stranger gets to write nothing on the page or in the log.
    job.set_name(Printable(Metadata(context, "nforge-name-bin")));
    NFORGE_ASSIGN_OR_RETURN(host::Reservation place, services_.requests.Reserve(caller.tenant, 1));
    // After the place is taken, so that a daemon which waits for the last request sees this one.
    if (stopping_ && !std::is_same_v<CallType, WatchCall>) {
      telemetry_.OnRefusal("stopping");
      return absl::UnavailableError("the server is stopping");
    }
    return Session::Facts{job, caller.tenant, DeadlineOf(context, services_.max_job_time),
                          std::move(place), explains_failure};
  }();
  if (!std::is_same_v<CallType, WatchCall> && !explains_failure)
    NoteUnlessJob(record, services_.scheduler);
  const auto call = std::make_shared<CallType>(context, std::move(record), arguments...);
  const auto session = facts.ok() ? std::make_shared<Session>(services_, *facts, call) : nullptr;
  call->Adopt(call, session);
  call->Note(job);
  if (!session) {
    call->End(facts.status());
    return call.get();
  }
  {
    const Lock lock(mutex_);
    calls_.push_back(call);
  }
  if (const absl::Status status = host::Guarded([&] { start(*call, *session); }); !status.ok())
    call->End(status);
  return call.get();
}

void CompileService::EndStalledCalls(Clock::duration patience) {
  std::vector<std::shared_ptr<GrpcCall>> open;
  {
    const Lock lock(mutex_);
    std::erase_if(calls_, [&open](const std::weak_ptr<GrpcCall>& call) {
      return open.emplace_back(call.lock()) == nullptr;
    });
  }
  for (const std::shared_ptr<GrpcCall>& call : open) {
    if (call) call->EndIfStalled(Clock::now() - patience);
  }
}

grpc::ServerUnaryReactor* CompileService::Compile(Context* context, const grpc::ByteBuffer* request,
                                                  grpc::ByteBuffer* response) {
  const auto start = [request](Call& /*call*/, Session& session) {
    std::vector<grpc::Slice> slices;
    std::string bytes;
    if (request->Dump(&slices).ok()) bytes.reserve(request->Length());
    for (const grpc::Slice& slice : slices) bytes.append(slice.begin(), slice.end());
    // gRPC's copy is freed now. Kept, a full queue would use up gRPC's own quota, and gRPC would
    // reset every tenant's streams.
    slices.clear();
    const_cast<grpc::ByteBuffer*>(request)->Clear();
    session.Compile(SharedBytes(std::move(bytes)));
  };
  return Open<UnaryCall>("Compile", *context, start, *response);
}

grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>* CompileService::CompileStream(
    Context* context) {
  return Open<CompileStreamCall>("CompileStream", *context,
                                 [](Call& call, Session& /*session*/) { call.ReadMore(); });
}

grpc::ServerWriteReactor<grpc::ByteBuffer>* CompileService::WatchJob(
    Context* context, const grpc::ByteBuffer* request) {
  return Open<WatchCall>("WatchJob", *context, [request](Call& call, Session& session) {
    const absl::StatusOr<v1::WatchJobRequest> parsed = Parse<v1::WatchJobRequest>(*request);
    if (!parsed.ok()) return call.End(parsed.status());
    session.Watch(*parsed);
  });
}

grpc::ServerUnaryReactor* CompileService::Answer(
    std::string_view rpc, Context& context,
    const std::function<absl::Status(const Caller&)>& answer) {
  RequestRecord record(rpc, context, telemetry_);
  const absl::StatusOr<Caller> caller = Identify(context, record);
  grpc::ServerUnaryReactor* reactor = context.DefaultReactor();
  reactor->Finish(record.Close(caller.ok() ? answer(*caller) : caller.status()));
  return reactor;
}

grpc::ServerUnaryReactor* CompileService::ListJobs(Context* context,
                                                   const v1::ListJobsRequest* /*request*/,
                                                   v1::ListJobsResponse* response) {
  return Answer("ListJobs", *context, [&](const Caller& caller) {
    for (v1::Job& job : services_.scheduler.List(caller.tenant))
      *response->add_jobs() = std::move(job);
    return absl::OkStatus();
  });
}

grpc::ServerUnaryReactor* CompileService::CancelJob(Context* context,
                                                    const v1::CancelJobRequest* request,
                                                    v1::CancelJobResponse* /*response*/) {
  return Answer("CancelJob", *context, [&](const Caller& caller) {
    if (services_.scheduler.Cancel(caller.tenant, request->id())) return absl::OkStatus();
    return absl::NotFoundError(absl::StrCat("there is no unfinished job ", Quoted(request->id())));
  });
}

grpc::ServerUnaryReactor* CompileService::GetCapabilities(
    Context* context, const v1::GetCapabilitiesRequest* /*request*/,
    v1::GetCapabilitiesResponse* response) {
  return Answer("GetCapabilities", *context, [&](const Caller& caller) {
    *response = services_.engine.Capabilities();
    v1::Limits& limits = *response->mutable_limits();
    limits.set_message_bytes(kMaxMessageBytes);
    limits.set_bytes_in_flight(services_.bytes.limit());
    limits.set_queue(services_.scheduler.max_queue());
    limits.set_job_seconds(services_.max_job_time.count());
    response->set_tenant(caller.tenant);
    response->set_administrator(caller.is_administrator);
    return absl::OkStatus();
  });
}

grpc::ServerUnaryReactor* CompileService::Evict(Context* context, const v1::EvictRequest* request,
                                                v1::EvictResponse* response) {
  RequestRecord record("Evict", *context, telemetry_);
  grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
  const absl::Status admitted = [&]() -> absl::Status {
    NFORGE_ASSIGN_OR_RETURN(const Caller caller, Identify(*context, record));
    if (!caller.is_administrator)
      return absl::PermissionDeniedError("only an administrator can evict");
    NFORGE_ASSIGN_OR_RETURN(const host::Reservation place,
                            services_.requests.Reserve(caller.tenant, 1));
    const std::string owner = request->tenant().empty() ? caller.tenant : request->tenant();
    // It can take as long as the shared cache's timeout, which is too long for one of gRPC's
    // threads.
    services_.intake.Post(
        caller.tenant, 0, [this, owner, request, response, reactor, record, place] {
          const absl::StatusOr<bool> found =
              host::Guarded([&] { return services_.engine.Evict(owner, request->key()); });
          response->set_found(found.value_or(false));
          reactor->Finish(record.Close(found.status()));
        });
    return absl::OkStatus();
  }();
  if (!admitted.ok()) reactor->Finish(record.Close(admitted));
  return reactor;
}

}  // namespace nforge::server
