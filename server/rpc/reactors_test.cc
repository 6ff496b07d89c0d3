#include <gtest/gtest.h>

#include <condition_variable>
#include <deque>
#include <random>
#include <thread>

#include "core/base/sha256.h"
#include "host/pool/ticker.h"
#include "server/rpc/compile_service.h"
#include "server/sandbox/sandbox.h"
#include "server/telemetry/log.h"
#include "server/workers/worker.h"
#include "tests/support/graph_maker.h"

namespace nforge::server {
namespace {

namespace v1 = neutron::v1;
using grpc::ByteBuffer;

// The prebuilt gRPC hides its own synchronization from ThreadSanitizer. So this plays gRPC and a
// client on the test's thread, while the service's pools run as they do in the daemon.
class FakeStream final : public grpc::ServerCallbackReaderWriter<ByteBuffer, ByteBuffer> {
 public:
  FakeStream(CompileService& service, const std::string& file, v1::CachePolicy cache)
      : reactor_(service.CompileStream(&context_)), file_(file) {
    v1::Start& start = *to_send_.emplace_back().mutable_start();
    start.mutable_file()->set_sha256(Sha256(file));
    start.mutable_file()->set_size(file.size());
    start.mutable_job()->set_cache(cache);
    BindReactor(reactor_);
  }

  // The client leaves after that many reads and writes.
  grpc::StatusCode Run(int patience) {
    for (std::unique_lock lock(mutex_);; lock.lock()) {
      const bool has_left = patience-- <= 0;
      const auto can_read = [&] {
        return read_ != nullptr && (!to_send_.empty() || has_left || status_);
      };
      if (patience != -1)
        changed_.wait(lock, [&] { return written_ != nullptr || can_read() || status_; });
      const ByteBuffer* written = patience == -1 ? nullptr : std::exchange(written_, nullptr);
      ByteBuffer* read = patience != -1 && written == nullptr && can_read()
                             ? std::exchange(read_, nullptr)
                             : nullptr;
      lock.unlock();
      if (patience == -1) {
        reactor_->OnCancel();
      } else if (written != nullptr) {
        Take(*written);
        reactor_->OnWriteDone(!has_left);
      } else if (read != nullptr) {
        reactor_->OnReadDone(!has_left && Give(*read));
      } else {
        break;
      }
    }
    reactor_->OnDone();
    return status_.value_or(grpc::StatusCode::UNKNOWN);
  }

  const std::string& artifacts() const { return artifacts_; }

 private:
  void Read(ByteBuffer* buffer) override { Set(read_, buffer); }
  void Write(const ByteBuffer* buffer, grpc::WriteOptions /*options*/) override {
    Set(written_, buffer);
  }
  void Finish(grpc::Status status) override { Set(status_, status.error_code()); }
  void SendInitialMetadata() override { ADD_FAILURE(); }
  void WriteAndFinish(const ByteBuffer* /*buffer*/, grpc::WriteOptions /*options*/,
                      grpc::Status /*status*/) override {
    ADD_FAILURE();
  }
  grpc::internal::ServerReactor* reactor() override { return reactor_; }
  grpc_call* call() override { return nullptr; }
  void CallOnDone() override { ADD_FAILURE(); }

  template <typename Slot, typename Value>
  void Set(Slot& slot, Value value) {
    const std::lock_guard lock(mutex_);
    EXPECT_FALSE(slot || status_) << "an operation was started twice, or after Finish";
    slot = value;
    changed_.notify_one();
  }

  void Take(const ByteBuffer& buffer) {
    grpc::Slice bytes;
    v1::CompileStreamResponse part;
    ASSERT_TRUE(buffer.DumpToSingleSlice(&bytes).ok() &&
                part.ParseFromArray(bytes.begin(), static_cast<int>(bytes.size())));
    artifacts_ += part.artifact_chunk().data();
    for (const v1::MissingBlob& missing : part.missing().blobs()) {
      for (size_t offset = missing.offset(); offset < file_.size(); offset += 500) {
        v1::BlobChunk& chunk = *to_send_.emplace_back().mutable_chunk();
        chunk.set_sha256(missing.sha256());
        chunk.set_offset(offset);
        chunk.set_data(file_.substr(offset, 500));
      }
    }
  }

  bool Give(ByteBuffer& buffer) {
    if (to_send_.empty()) return false;
    const grpc::Slice bytes(to_send_.front().SerializeAsString());
    to_send_.pop_front();
    buffer = ByteBuffer(&bytes, 1);
    return true;
  }

  grpc::CallbackServerContext context_;
  grpc::ServerBidiReactor<ByteBuffer, ByteBuffer>* const reactor_;
  const std::string& file_;
  std::deque<v1::CompileStreamRequest> to_send_;
  std::string artifacts_;
  std::mutex mutex_;
  std::condition_variable changed_;
  ByteBuffer* read_ = nullptr;
  const ByteBuffer* written_ = nullptr;
  std::optional<grpc::StatusCode> status_;
};

// Every so often it has no memory.
class ThisProcess final : public Workplace {
 public:
  Outcome Do(const Frame& order, const Sender& /*sender*/) override {
    if (++orders_ % 13 == 0) throw std::bad_alloc();
    return {Worker().Do(order)};
  }

 private:
  std::atomic<int> orders_ = 0;
};

TEST(Reactors, CallsThatMergeHitAndLeaveAtRandomGetTheRightBytesOrNone) {
  StartLogging(LogLevel::kError);
  Telemetry telemetry;
  ThisProcess workplace;
  const std::unique_ptr<Sandbox> sandbox = Sandbox::Create({SandboxSettings::kOff}, {}).value();
  Workers workers(/*quarantine_seconds=*/60, workplace, *sandbox, telemetry);
  const auto engine =
      host::Engine::Create({.cache = {.memory_bytes = 40'000}, .isolation = &workers}, telemetry)
          .value();
  Services services({.workers = 2}, *engine, workers, telemetry);
  const Authenticator authenticator({});
  CompileService service(services, authenticator, telemetry);

  std::vector<std::pair<std::string, std::string>> models;
  for (int layers = 1; layers <= 8; ++layers) {
    GraphMaker maker;
    std::string x = maker.Input();
    for (int i = 0; i < layers; ++i) x = maker.Convolution(x);
    const std::string file = maker.Finish(x);
    models.emplace_back(
        file,
        core::Compile(core::ReadModel(SharedBytes(file)).value(), {})->artifacts[0].data.view());
  }
  // The libraries set themselves up on first use, in ways that the sanitizer cannot follow.
  ASSERT_EQ(FakeStream(service, models[0].first, {}).Run(1000), grpc::StatusCode::OK);

  std::atomic<int> right = 0, left = 0, out_of_memory = 0;
  {
    const host::Ticker ticker(std::chrono::milliseconds(1), [&] {
      services.scheduler.Tick();
      service.EndStalledCalls(std::chrono::hours(1));
      services.parked.DropOld();
      services.results.DropOld();
    });
    std::vector<std::jthread> clients(6);
    for (size_t seed = 0; seed < clients.size(); ++seed) {
      clients[seed] = std::jthread([&, seed] {
        std::mt19937 random(seed);
        for (int call = 0; call < 100; ++call) {
          const auto& [file, expected] = models[random() % models.size()];
          FakeStream stream(
              service, file,
              random() % 3 == 0 ? v1::CACHE_POLICY_SKIP : v1::CACHE_POLICY_UNSPECIFIED);
          const grpc::StatusCode code =
              stream.Run(random() % 2 == 0 ? 1000 : static_cast<int>(random() % 8));
          if (code == grpc::StatusCode::OK) {
            EXPECT_EQ(stream.artifacts(), expected);
          } else {
            EXPECT_TRUE(code == grpc::StatusCode::CANCELLED ||
                        code == grpc::StatusCode::RESOURCE_EXHAUSTED)
                << code;
          }
          ++(code == grpc::StatusCode::OK          ? right
             : code == grpc::StatusCode::CANCELLED ? left
                                                   : out_of_memory);
        }
      });
    }
  }
  EXPECT_GT(right, 200);
  EXPECT_GT(left, 50);
  EXPECT_GT(out_of_memory, 0);
  // Every call gives back all that it held.
  for (int i = 0; i < 10'000 && services.requests.used() + services.bytes.used() > 0; ++i)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  EXPECT_EQ(services.requests.used() + services.bytes.used(), 0);
}

}  // namespace
}  // namespace nforge::server
