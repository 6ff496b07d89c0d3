#ifndef NFORGE_SERVER_SESSION_SESSION_H_
#define NFORGE_SERVER_SESSION_SESSION_H_

#include <array>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "server/session/reply.h"
#include "server/session/services.h"

namespace nforge::server {

// A session's way to its client. It is called from any thread, also after it has ended.
class Call {
 public:
  virtual ~Call() = default;
  // False if the client cannot send blobs.
  virtual bool CanRead() const = 0;
  // Asks for one more Session::Receive.
  virtual void ReadMore() = 0;
  virtual void Send(neutron::v1::CompileStreamResponse message) = 0;
  // What is known of the request so far, for the log and the status page.
  virtual void Note(const neutron::v1::Job& facts) = 0;
  // Without a result if the job is detached.
  virtual void End(absl::StatusOr<std::optional<Reply>> outcome) = 0;
};

// One request, from its first message to its result: it gathers the model from the cache and the
// client, answers a hit, and otherwise has a job made. Its steps run on the intake pool, one at a
// time. The call owns it, and destroying it is how a client leaves.
class Session final : public JobWatcher, public std::enable_shared_from_this<Session> {
 public:
  struct Facts {
    // Its id, its start, and the client's name for it if there is one.
    neutron::v1::Job job;
    std::string tenant;
    Clock::time_point deadline;
    // Its place among the requests in flight.
    host::Reservation place;
    // It only fetches the details of a request that has failed.
    bool explains_failure = false;
  };

  Session(Services& services, Facts facts, std::weak_ptr<Call> call)
      : services_(services), facts_(std::move(facts)), call_(std::move(call)) {}
  ~Session() override;

  // One of these starts it.
  void Receive(neutron::v1::CompileStreamRequest message);
  // A serialized CompileRequest.
  void Compile(SharedBytes request);
  void Watch(const neutron::v1::WatchJobRequest& request);

  void OnStatus(const neutron::v1::Job& status) override;
  void OnDone(absl::StatusOr<CompileResult> result) override;

 private:
  void Post(std::function<absl::Status()> step);
  absl::Status Start(const neutron::v1::Start& start);
  absl::Status TakeOptions(const neutron::v1::CompileOptions& options,
                           const neutron::v1::JobOptions& job);
  absl::Status Append(const neutron::v1::BlobChunk& chunk);
  // Goes on with `then` when all the blobs are in `blobs_`.
  absl::Status Gather(std::span<const neutron::v1::Blob> blobs, absl::Status (Session::*then)());
  // Puts the cached blobs into `blobs_`, and returns the missing ones.
  absl::StatusOr<std::vector<neutron::v1::Blob>> TakeFromCache(
      std::span<const neutron::v1::Blob> blobs);
  absl::Status ParseRequest(const SharedBytes& wire, host::Reservation bytes);
  absl::Status ReadUploadedFile();
  // `bytes` is what the file counts for.
  absl::Status Read(host::ModelFile file, host::Reservation bytes);
  absl::StatusOr<host::Reservation> Reserve(uint64_t bytes);
  absl::Status CheckWanted() const;
  absl::Status LookUp();
  absl::Status Submit();
  Scheduler::Submission MakeSubmission() const;
  void Queued();
  absl::Status Answer(Reply reply);
  absl::Status Deliver(Reply reply);
  absl::Status AddPage(Reply& reply);
  absl::Status Send(Reply reply);
  absl::Status FindFinishedJob(neutron::v1::Job job);

  template <typename Method, typename... Arguments>
  void Tell(Method method, Arguments&&... arguments) const {
    if (const std::shared_ptr<Call> call = call_.lock())
      ((*call).*method)(std::forward<Arguments>(arguments)...);
  }

  Services& services_;
  Facts facts_;
  const std::weak_ptr<Call> call_;

  bool started_ = false;
  bool is_unary_ = false;
  // Among the known requests. Empty if it cannot be one.
  std::string name_;
  // All that it has reserved.
  int64_t reserved_bytes_ = 0;
  neutron::v1::CompileOptions options_;
  neutron::v1::JobOptions job_options_;
  // What `blobs_` and `uploads_` count for.
  host::Reservation gathered_bytes_;
  core::Blobs blobs_;
  absl::flat_hash_map<std::string, std::unique_ptr<Upload>> uploads_;
  absl::Status (Session::*after_uploads_)() = nullptr;
  host::Request request_;
  std::shared_ptr<const ModelFacts> model_;
  // Kept for report.html.
  host::ModelFile page_file_;
  // Empty until it watches one.
  std::string job_id_;
  std::array<host::Reservation, 2> result_bytes_;
};

}  // namespace nforge::server

#endif  // NFORGE_SERVER_SESSION_SESSION_H_
