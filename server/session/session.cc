#include "server/session/session.h"

#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "core/driver/options.h"
#include "core/driver/origins.h"
#include "core/frontend/proto/parse_cost.h"
#include "core/graph/limits.h"
#include "core/target/target.h"
#include "host/documents/manifest.h"
#include "host/pool/guarded.h"
#include "server/session/unary_request.h"

namespace nforge::server {
namespace {

namespace v1 = neutron::v1;

// Keeps a message far below 4 MB.
constexpr int kMaxMissingPerMessage = 10'000;
// A blob costs a file and some bookkeeping, however small it is.
constexpr uint64_t kLeastBlobBytes = 4096;
// These are held without being counted.
constexpr size_t kMaxStartBytes = size_t{256} << 10;
constexpr size_t kMaxIdBytes = 64;
// A client must hold it as one message.
constexpr int64_t kMaxUnaryResultBytes = int64_t{64} << 20;

// An owner for `object` that also holds the reservation which stands for its memory.
template <typename T>
std::shared_ptr<const T> Reserved(T object, host::Reservation reservation) {
  const auto both =
      std::make_shared<std::pair<T, host::Reservation>>(std::move(object), std::move(reservation));
  return {both, &both->first};
}

SharedBytes ReservedBytes(const SharedBytes& bytes, host::Reservation reservation) {
  return {Reserved(bytes, std::move(reservation)), bytes.view()};
}

// Without the folder, as a compile in the client's own process has it.
std::string_view FileName(const v1::Job& job) {
  return std::string_view(job.name()).substr(job.name().rfind('/') + 1);
}

absl::StatusCode CodeNamed(std::string_view name) {
  for (int number = 1; number <= static_cast<int>(absl::StatusCode::kUnauthenticated); ++number) {
    if (absl::StatusCodeToString(static_cast<absl::StatusCode>(number)) == name)
      return static_cast<absl::StatusCode>(number);
  }
  return absl::StatusCode::kUnknown;
}

}  // namespace

Session::~Session() {
  if (!job_id_.empty()) services_.scheduler.Unwatch(job_id_);
  for (auto& [digest, upload] : uploads_) services_.parked.Park(facts_.tenant, std::move(upload));
}

void Session::Post(std::function<absl::Status()> step) {
  services_.intake.Post(facts_.tenant, 0, [self = shared_from_this(), step = std::move(step)] {
    if (self->call_.expired()) return;
    if (const absl::Status status = host::Guarded(step); !status.ok())
      self->Tell(&Call::End, status);
  });
}

absl::StatusOr<host::Reservation> Session::Reserve(uint64_t bytes) {
  const auto amount = static_cast<int64_t>(bytes);
  return services_.bytes.Reserve(facts_.tenant, amount,
                                 std::exchange(reserved_bytes_, reserved_bytes_ + amount));
}

void Session::Receive(v1::CompileStreamRequest message) {
  if (message.ByteSizeLong() > (message.has_chunk() ? kMaxChunkBytes + 1024 : kMaxStartBytes))
    return Tell(&Call::End,
                absl::InvalidArgumentError("a Start may have 256 KiB, and a chunk 4 MiB"));
  if (!started_ && message.has_start()) {
    name_ = KnownRequests::NameOf(facts_.tenant, message.start());
    facts_.job.set_model_digest(
        absl::BytesToHexString(message.start().file().sha256().substr(0, kSha256Bytes)));
    if (const absl::Status status = TakeOptions(message.start().options(), message.start().job());
        !status.ok())
      return Tell(&Call::End, status);
    // Waking another thread would take longer than this.
    if (std::optional<Reply> hit =
            services_.known.Answer(services_.engine, facts_.tenant, name_, host::Reach::kMemory)) {
      if (const absl::Status status = Answer(*std::move(hit)); !status.ok())
        Tell(&Call::End, status);
      return;
    }
  }
  Post([this, message = std::move(message)] {
    if (std::exchange(started_, true) == message.has_start())
      return absl::InvalidArgumentError(
          "a stream must begin with one Start, and go on with chunks");
    return message.has_start() ? Start(message.start()) : Append(message.chunk());
  });
}

void Session::Compile(SharedBytes request) {
  is_unary_ = true;
  // It is in memory already, so it counts while it waits.
  absl::StatusOr<host::Reservation> bytes = Reserve(request.size());
  if (!bytes.ok()) return Tell(&Call::End, bytes.status());
  Post([this, wire = std::move(request), bytes = *std::move(bytes)] {
    return ParseRequest(wire, bytes);
  });
}

absl::Status Session::ParseRequest(const SharedBytes& wire, host::Reservation bytes) {
  NFORGE_ASSIGN_OR_RETURN(UnaryRequest split, UnaryRequest::Split(wire));
  NFORGE_ASSIGN_OR_RETURN(host::Reservation parsed,
                          Reserve(core::ParseCost(split.rest, *v1::CompileRequest::descriptor())));
  v1::CompileRequest request;
  if (!request.ParseFromString(split.rest))
    return absl::InvalidArgumentError("the request is not a CompileRequest");
  NFORGE_RETURN_IF_ERROR(TakeOptions(request.options(), request.job()));
  if (job_options_.detach())
    return absl::InvalidArgumentError("only CompileStream can detach a job");
  return Read(std::move(split.model), Reserved(std::move(bytes), std::move(parsed)));
}

absl::Status Session::TakeOptions(const v1::CompileOptions& options, const v1::JobOptions& job) {
  options_ = options;
  job_options_ = job;
  facts_.job.set_target(options.target().empty() ? core::DefaultTarget().name
                                                 : Printable(options.target()));
  Tell(&Call::Note, facts_.job);
  return host::Engine::CheckJob(job);
}

absl::Status Session::Start(const v1::Start& start) {
  const v1::Blob& file = start.file();
  if (file.size() == 0) return absl::InvalidArgumentError("the graph file is empty");
  if (file.sha256().size() != kSha256Bytes)
    return absl::InvalidArgumentError("the file's digest must be 32 bytes long");
  if (file.size() > core::kMaxGraphFileBytes) {
    services_.observer.OnRefusal("too_large");
    return absl::ResourceExhaustedError("the graph file is over the limit of 2 GiB");
  }
  if (std::optional<Reply> hit =
          services_.known.Answer(services_.engine, facts_.tenant, name_, host::Reach::kAllTiers))
    return Answer(*std::move(hit));
  return Gather(std::span(&file, 1), &Session::ReadUploadedFile);
}

absl::Status Session::Gather(std::span<const v1::Blob> blobs, absl::Status (Session::*then)()) {
  uint64_t total = 0;
  for (const v1::Blob& blob : blobs) total += std::max(blob.size(), kLeastBlobBytes);
  NFORGE_ASSIGN_OR_RETURN(gathered_bytes_, Reserve(total));
  const std::shared_ptr<Call> call = call_.lock();
  if (!call) return absl::CancelledError();
  NFORGE_ASSIGN_OR_RETURN(const std::vector<v1::Blob> missing_blobs, TakeFromCache(blobs));
  v1::CompileStreamResponse message;
  for (const v1::Blob& blob : missing_blobs) {
    if (!call->CanRead()) {
      return absl::FailedPreconditionError(
          absl::StrCat("blob ", absl::BytesToHexString(blob.sha256()),
                       " is not here, and only CompileStream can send it"));
    }
    if (blob.size() == 0) return absl::InvalidArgumentError("a blob cannot be empty");
    const Upload& upload =
        *(uploads_[blob.sha256()] = services_.parked.Resume(facts_.tenant, blob));
    v1::MissingBlob& missing = *message.mutable_missing()->add_blobs();
    missing.set_sha256(blob.sha256());
    missing.set_offset(upload.received());
    if (message.missing().blobs_size() == kMaxMissingPerMessage)
      call->Send(std::exchange(message, {}));
  }
  if (uploads_.empty()) return (this->*then)();
  after_uploads_ = then;
  if (message.has_missing()) call->Send(std::move(message));
  call->ReadMore();
  return absl::OkStatus();
}

absl::StatusOr<std::vector<v1::Blob>> Session::TakeFromCache(std::span<const v1::Blob> blobs) {
  host::Cache& cache = services_.engine.cache();
  const auto take = [this](const v1::Blob& blob, const host::Record& cached) {
    if (cached.size() != 1 || cached.front().size() != blob.size())
      return absl::InvalidArgumentError(absl::StrCat("blob ", absl::BytesToHexString(blob.sha256()),
                                                     " has another size than is given for it"));
    blobs_.emplace(blob.sha256(), cached.front());
    return absl::OkStatus();
  };
  std::vector<const v1::Blob*> absent;
  std::vector<host::Cache::Wanted> wanted;
  for (const v1::Blob& blob : blobs) {
    const host::CacheName name = {"blob", facts_.tenant, blob.sha256()};
    if (const std::optional<host::Record> cached = cache.GetLocal(name)) {
      NFORGE_RETURN_IF_ERROR(take(blob, *cached));
    } else {
      absent.push_back(&blob);
      // No more than has been reserved for it.
      wanted.push_back({name, host::EntryBytes({SharedBytes()}) + blob.size()});
    }
  }
  const std::vector<std::optional<host::Record>> shared = cache.GetShared(wanted);
  std::vector<v1::Blob> missing;
  for (size_t i = 0; i < absent.size(); ++i) {
    if (const std::optional<host::Record>& cached = shared[i]) {
      NFORGE_RETURN_IF_ERROR(take(*absent[i], *cached));
    } else {
      missing.push_back(*absent[i]);
    }
  }
  return missing;
}

absl::Status Session::Append(const v1::BlobChunk& chunk) {
  const auto found = uploads_.find(chunk.sha256());
  if (found == uploads_.end())
    return absl::InvalidArgumentError("a chunk is of no blob that was asked for");
  if (Clock::now() > facts_.deadline)
    return absl::DeadlineExceededError("the job's deadline has passed");
  Upload& upload = *found->second;
  services_.observer.OnUsage(facts_.tenant, host::Usage::kUploadedBytes,
                             static_cast<double>(chunk.data().size()));
  NFORGE_RETURN_IF_ERROR(upload.Append(chunk));
  if (upload.complete()) {
    // The session holds the bytes itself, so it needs no room in the cache to go on.
    blobs_.emplace(chunk.sha256(),
                   services_.engine.cache()
                       .Put({"blob", facts_.tenant, chunk.sha256()}, {upload.bytes()})
                       .front());
    uploads_.erase(found);
  }
  if (uploads_.empty()) return (this->*after_uploads_)();
  Tell(&Call::ReadMore);
  return absl::OkStatus();
}

absl::Status Session::ReadUploadedFile() {
  return Read(
      {.bytes = std::exchange(blobs_, {}).begin()->second, .sha256 = facts_.job.model_digest()},
      std::move(gathered_bytes_));
}

absl::Status Session::CheckWanted() const {
  if (Clock::now() > facts_.deadline)
    return absl::DeadlineExceededError("the job's deadline has passed");
  return call_.expired() ? absl::CancelledError("its client left") : absl::OkStatus();
}

absl::Status Session::Read(host::ModelFile file, host::Reservation bytes) {
  const Clock::time_point start = Clock::now();
  core::ReadCost cost = {.limit = static_cast<uint64_t>(services_.bytes.limit() - reserved_bytes_)};
  absl::StatusOr<ModelFacts> read =
      services_.workers.Read(facts_.tenant, file, cost, [this] { return CheckWanted(); });
  // What it unpacks to counts from here on, since a worker will unpack it again.
  NFORGE_ASSIGN_OR_RETURN(host::Reservation unpacked, Reserve(cost.bytes));
  NFORGE_RETURN_IF_ERROR(read.status());
  services_.observer.OnStage("parse", Seconds(Clock::now() - start));
  NFORGE_ASSIGN_OR_RETURN(
      request_, services_.engine.Check(facts_.tenant, !read->is_graph(), options_, job_options_));
  host::Engine::SetKey(request_, read->digests);
  if (facts_.job.name().empty()) facts_.job.set_name(Printable(read->name));
  if (facts_.job.model_digest().empty()) facts_.job.set_model_digest(request_.key.graph());
  facts_.job.set_cache_key(request_.key.digest());
  Tell(&Call::Note, facts_.job);
  model_ = Reserved(*std::move(read), std::move(unpacked));
  file.bytes = ReservedBytes(file.bytes, Reserved(model_, std::move(bytes)));
  if (job_options_.report_page()) page_file_ = file;
  request_.file = std::move(file);
  return LookUp();
}

absl::Status Session::LookUp() {
  // A detached request needs a job to collect, even for a hit.
  if (std::optional<CompileResult> hit =
          job_options_.detach() ? std::nullopt : services_.engine.Lookup(request_)) {
    const v1::Graph origins = model_->OriginsFor(hit->report);
    core::AttachOrigins(origins, hit->report);
    if (!name_.empty()) services_.known.Remember(name_, origins, hit->report);
    request_ = {};
    model_ = nullptr;
    return Answer(Reply::Of(*std::move(hit)));
  }
  NFORGE_RETURN_IF_ERROR(services_.workers.Admit(request_));
  job_id_ = facts_.job.id();
  if (!services_.scheduler.Join(MakeSubmission(), shared_from_this())) {
    std::vector<v1::Blob> blobs = model_->blobs;
    for (const v1::Blob& samples : core::SampleBlobs(request_.options)) {
      if (std::ranges::count(blobs, samples.sha256(), &v1::Blob::sha256) == 0)
        blobs.push_back(samples);
    }
    return Gather(blobs, &Session::Submit);
  }
  Queued();
  return absl::OkStatus();
}

absl::Status Session::Submit() {
  for (auto& [digest, bytes] : std::exchange(blobs_, {}))
    request_.model.blobs.emplace(digest, ReservedBytes(bytes, gathered_bytes_));
  gathered_bytes_ = nullptr;
  const Scheduler::Submission submission = MakeSubmission();
  NFORGE_RETURN_IF_ERROR(services_.scheduler.Submit(submission, shared_from_this(),
                                                    services_.engine.Start(std::move(request_))));
  Queued();
  return absl::OkStatus();
}

Scheduler::Submission Session::MakeSubmission() const {
  return {
      .facts = facts_.job,
      .tenant = facts_.tenant,
      .options = job_options_,
      .deadline = facts_.deadline,
      .personalize =
          [model = model_](CompileResult& result) {
            core::AttachOrigins(model->OriginsFor(result.report), result.report);
          },
      .keep =
          [&services = services_, tenant = facts_.tenant,
           job = facts_.job](const CompileResult& result) {
            if (std::optional<SharedBytes> pin = services.engine.KeepJobResult(tenant, job, result))
              services.results.Hold(tenant, result, *std::move(pin));
          },
      .reservation = facts_.place,
      .is_remembered = !facts_.explains_failure || job_options_.detach()};
}

void Session::Queued() {
  request_ = {};
  model_ = nullptr;
  if (job_options_.detach()) Tell(&Call::End, std::nullopt);
}

absl::Status Session::Answer(Reply reply) {
  // Only that there is room is asked for, since what it counts for may be shared. A result that is
  // over the limit by itself passes when it is alone.
  NFORGE_RETURN_IF_ERROR(
      Reserve(std::min(ArtifactBytes(reply.artifacts), services_.bytes.limit() - reserved_bytes_))
          .status());
  return Deliver(std::move(reply));
}

absl::Status Session::Deliver(Reply reply) {
  if (!job_options_.report_page()) return Send(std::move(reply));
  // It is in memory while it waits for its page.
  result_bytes_[1] = services_.results.Charge(facts_.tenant, reply.artifacts);
  Post([this, reply = std::move(reply)]() mutable {
    NFORGE_RETURN_IF_ERROR(AddPage(reply));
    return Send(std::move(reply));
  });
  return absl::OkStatus();
}

absl::Status Session::AddPage(Reply& reply) {
  if (std::string digest; page_file_.bytes.size() == 0) {
    const std::optional<host::Record> file =
        absl::HexStringToBytes(facts_.job.model_digest(), &digest)
            ? services_.engine.cache().Get({"blob", facts_.tenant, digest})
            : std::nullopt;
    if (!file || file->size() != 1)
      return absl::NotFoundError(
          "the report needs the job's model, which is no longer in the cache. Take the result "
          "without it, or compile again");
    NFORGE_ASSIGN_OR_RETURN(host::Reservation bytes, Reserve(file->front().size()));
    page_file_.bytes = ReservedBytes(file->front(), std::move(bytes));
  }
  NFORGE_ASSIGN_OR_RETURN(SharedBytes page,
                          services_.workers.WritePage(facts_.tenant, std::exchange(page_file_, {}),
                                                      FileName(facts_.job), reply.Parsed(),
                                                      [this] { return CheckWanted(); }));
  reply.artifacts.push_back({std::string(kReportName), std::move(page)});
  return absl::OkStatus();
}

absl::Status Session::Send(Reply reply) {
  if (job_options_.documents()) reply.AddDocuments(FileName(facts_.job));
  const int64_t own =
      static_cast<int64_t>(reply.report.size()) + (is_unary_ ? ArtifactBytes(reply.artifacts) : 0);
  if (is_unary_ && own > kMaxUnaryResultBytes)
    return absl::ResourceExhaustedError(
        "the result is over the 64 MiB that Compile returns; use CompileStream");
  result_bytes_ = {services_.bytes.Force(facts_.tenant, own),
                   is_unary_ ? nullptr : services_.results.Charge(facts_.tenant, reply.artifacts)};
  services_.observer.OnUsage(
      facts_.tenant, host::Usage::kReturnedBytes,
      static_cast<double>(reply.report.size() + ArtifactBytes(reply.artifacts)));
  Tell(&Call::End, std::move(reply));
  return absl::OkStatus();
}

void Session::Watch(const v1::WatchJobRequest& request) {
  job_options_.set_documents(request.documents());
  job_options_.set_report_page(request.report_page());
  Post([this, id = Printable(request.id(), kMaxIdBytes)] {
    facts_.job = services_.scheduler.Find(facts_.tenant, id);
    Tell(&Call::Note, facts_.job);
    if (!services_.scheduler.Watch(facts_.tenant, id, shared_from_this()))
      return FindFinishedJob(services_.scheduler.Find(facts_.tenant, id));
    job_id_ = id;
    return absl::OkStatus();
  });
}

absl::Status Session::FindFinishedJob(v1::Job job) {
  if (std::optional<CompileResult> kept = services_.engine.FindJobResult(facts_.tenant, job)) {
    facts_.job = std::move(job);
    return Answer(Reply::Of(*std::move(kept)));
  }
  if (job.code().empty())
    return absl::NotFoundError(absl::StrCat("there is no job ", Quoted(job.id())));
  if (job.code() != "OK") return {CodeNamed(job.code()), job.error()};
  return absl::NotFoundError(
      "the job's result has been delivered or evicted. Send the request again");
}

void Session::OnStatus(const v1::Job& status) {
  v1::CompileStreamResponse message;
  *message.mutable_job() = status;
  Tell(&Call::Send, std::move(message));
}

void Session::OnDone(absl::StatusOr<CompileResult> result) {
  if (job_options_.detach()) return;
  const absl::Status status = result.ok() ? host::Guarded([&] {
    Reply reply = Reply::Of(*std::move(result));
    return services_.results.IsFull() ? Answer(std::move(reply)) : Deliver(std::move(reply));
  })
                                          : result.status();
  if (!status.ok()) Tell(&Call::End, status);
}

}  // namespace nforge::server
