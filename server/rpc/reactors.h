#ifndef NFORGE_SERVER_RPC_REACTORS_H_
#define NFORGE_SERVER_RPC_REACTORS_H_

#include <grpcpp/impl/proto_utils.h>
#include <grpcpp/support/server_callback.h>

#include <deque>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

#include "host/lock/mutex.h"
#include "host/pool/guarded.h"
#include "server/rpc/reply_chunks.h"
#include "server/rpc/request_record.h"
#include "server/session/session.h"

namespace nforge::server {

template <typename Message>
absl::StatusOr<Message> Parse(grpc::ByteBuffer bytes) {
  Message message;
  if (grpc::SerializationTraits<Message>::Deserialize(&bytes, &message).ok()) return message;
  return absl::InvalidArgumentError("a message of the request cannot be parsed");
}

// The Calls that gRPC drives. Each owns itself and its session until gRPC is done with it, and
// moves messages only. The one job that gRPC's threads do is to answer a small hit from memory.
class GrpcCall : public Call {
 public:
  GrpcCall(grpc::CallbackServerContext& context, RequestRecord record)
      : context_(context), record_(std::move(record)) {}

  // Before it is handed to gRPC. `session` is null for a call that is refused.
  void Adopt(std::shared_ptr<GrpcCall> self, std::shared_ptr<Session> session) {
    self_ = std::move(self);
    session_ = std::move(session);
  }

  void Note(const neutron::v1::Job& facts) override {
    const Lock lock(mutex_);
    facts_ = facts;
  }

  // Ends a call whose client has not sent or taken a message since then.
  void EndIfStalled(Clock::time_point cutoff) {
    {
      const Lock lock(mutex_);
      if (is_released_ || waiting_since_ >= cutoff) return;
      // No status can pass a write that is stuck, and the status itself can be.
      if (writing_ || finished_) return context_.TryCancel();
      if (!reading_) return;
    }
    End(absl::UnavailableError("the upload stalled"));
  }

 protected:
  // gRPC reports a deadline that has passed as a cancellation.
  absl::Status WhyCancelled() const {
    const bool is_late =
        std::chrono::system_clock::now() + std::chrono::milliseconds(50) >= context_.deadline();
    return is_late ? absl::DeadlineExceededError("the call's deadline has passed")
                   : absl::CancelledError("the client left");
  }

  void Release() {
    const std::shared_ptr<GrpcCall> self = std::move(self_);
    {
      const Lock lock(mutex_);
      is_released_ = true;
    }
    session_ = nullptr;
  }

  grpc::CallbackServerContext& context_;
  const RequestRecord record_;
  std::shared_ptr<Session> session_;
  Mutex mutex_;
  neutron::v1::Job facts_ ABSL_GUARDED_BY(mutex_);
  bool reading_ ABSL_GUARDED_BY(mutex_) = false;
  bool writing_ ABSL_GUARDED_BY(mutex_) = false;
  bool finished_ ABSL_GUARDED_BY(mutex_) = false;
  // The context is gone.
  bool is_released_ ABSL_GUARDED_BY(mutex_) = false;
  Clock::time_point waiting_since_ ABSL_GUARDED_BY(mutex_) = Clock::time_point::max();

 private:
  std::shared_ptr<GrpcCall> self_;
};

class UnaryCall final : public grpc::ServerUnaryReactor, public GrpcCall {
 public:
  UnaryCall(grpc::CallbackServerContext& context, RequestRecord record, grpc::ByteBuffer& response)
      : GrpcCall(context, std::move(record)), response_(response) {}

  bool CanRead() const override { return false; }
  void ReadMore() override {}
  void Send(neutron::v1::CompileStreamResponse /*message*/) override {}

  void End(absl::StatusOr<std::optional<Reply>> outcome) override {
    Lock lock(mutex_);
    if (std::exchange(finished_, true)) return;
    neutron::v1::Job facts = std::move(facts_);
    lock.unlock();
    std::optional<Reply> reply = outcome.ok() ? std::move(*outcome) : std::nullopt;
    const absl::Status status = host::Guarded([&] {
      if (reply) response_ = UnaryResponse(*reply);
      return outcome.status();
    });
    Finish(record_.Close(status, std::move(facts), reply ? &*reply : nullptr));
  }

  void OnCancel() override { End(WhyCancelled()); }
  void OnDone() override { Release(); }

 private:
  grpc::ByteBuffer& response_;
};

// For CompileStream and WatchJob, which differ in whether the client sends.
template <typename Reactor>
class StreamCall : public Reactor, public GrpcCall {
 public:
  using GrpcCall::GrpcCall;

  bool CanRead() const override { return false; }
  void ReadMore() override {}

  void Send(neutron::v1::CompileStreamResponse message) override {
    Lock lock(mutex_);
    if (status_) return;
    // A slow client needs the latest status only.
    if (message.has_job() && !outbox_.empty() && outbox_.back().has_job()) outbox_.pop_back();
    outbox_.push_back(std::move(message));
    lock.unlock();
    Pump();
  }

  void End(absl::StatusOr<std::optional<Reply>> outcome) override {
    Lock lock(mutex_);
    if (status_) return;
    std::optional<Reply> reply = outcome.ok() ? std::move(*outcome) : std::nullopt;
    status_ = record_.Close(outcome.status(), std::move(facts_), reply ? &*reply : nullptr);
    if (reply) chunks_.emplace(*std::move(reply));
    lock.unlock();
    Pump();
  }

  void OnWriteDone(bool ok) override {
    Lock lock(mutex_);
    writing_ = false;
    if (!ok) {
      outbox_.clear();
      chunks_.reset();
      if (!status_) record_.Close(WhyCancelled(), std::move(facts_));
      status_ = grpc::Status::CANCELLED;
    }
    lock.unlock();
    Pump();
  }

  void OnCancel() override { End(WhyCancelled()); }
  void OnDone() override { Release(); }

 private:
  // Starts the next write, or finishes. gRPC may run a reaction at once, so the lock is let go
  // first.
  void Pump() {
    Lock lock(mutex_);
    if (writing_ || finished_) return;
    bool has_message = false;
    const absl::Status prepared = host::Guarded([&] {
      mutex_.AssertHeld();
      if (!outbox_.empty()) {
        response_ = Serialized(outbox_.front());
        outbox_.pop_front();
        has_message = true;
      } else {
        has_message = chunks_ && chunks_->Next(response_);
      }
    });
    // If there is no memory for what is to be sent, the call ends with that error.
    if (!prepared.ok())
      status_ = {static_cast<grpc::StatusCode>(prepared.code()), std::string(prepared.message())};
    if (!has_message) {
      if (!status_) return;
      finished_ = true;
      waiting_since_ = Clock::now();
      const grpc::Status status = *status_;
      lock.unlock();
      return this->Finish(status);
    }
    writing_ = true;
    waiting_since_ = Clock::now();
    lock.unlock();
    this->StartWrite(&response_);
  }

  std::deque<neutron::v1::CompileStreamResponse> outbox_ ABSL_GUARDED_BY(mutex_);
  std::optional<ReplyChunks> chunks_ ABSL_GUARDED_BY(mutex_);
  grpc::ByteBuffer response_;
  // Set once the call's outcome is known.
  std::optional<grpc::Status> status_ ABSL_GUARDED_BY(mutex_);
};

using WatchCall = StreamCall<grpc::ServerWriteReactor<grpc::ByteBuffer>>;

class CompileStreamCall final
    : public StreamCall<grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>> {
 public:
  using StreamCall::StreamCall;

  bool CanRead() const override { return true; }

  void ReadMore() override {
    // Under the lock, since a read must not start after Finish.
    const Lock lock(mutex_);
    if (finished_) return;
    reading_ = true;
    waiting_since_ = Clock::now();
    StartRead(&request_);
  }

  void OnReadDone(bool ok) override {
    {
      const Lock lock(mutex_);
      reading_ = false;
    }
    if (ok) {
      const absl::Status status = host::Guarded([this] {
        auto message = Parse<neutron::v1::CompileStreamRequest>(request_);
        request_.Clear();
        if (!message.ok()) return message.status();
        session_->Receive(*std::move(message));
        return absl::OkStatus();
      });
      if (!status.ok()) End(status);
      return;
    }
    // The end of a cancelled stream can come before the news that it was cancelled.
    End(context_.IsCancelled()
            ? WhyCancelled()
            : absl::CancelledError("the client stopped sending before the server had all blobs"));
  }

 private:
  grpc::ByteBuffer request_;
};

}  // namespace nforge::server

#endif  // NFORGE_SERVER_RPC_REACTORS_H_
