// For a daemon at ADDRESS that has compiled FILE, so that a call is one message with its digest.
//
//   rpc_benchmark hits|compiles ADDRESS FILE CLIENTS SECONDS
//     Calls CompileStream from that many connections, and prints the figures as JSON.
//   rpc_benchmark bare ADDRESS FILE
//     Prints a port, and answers each call there with the daemon's bytes until its input ends.

#include <grpcpp/generic/callback_generic_service.h>
#include <grpcpp/grpcpp.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <thread>

#include "client/library/outgoing_model.h"
#include "core/graph/limits.h"
#include "host/files/files.h"
#include "neutron/v1/compile_service.grpc.pb.h"

namespace nforge {
namespace {

namespace v1 = neutron::v1;
using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

void Require(bool condition, const std::string& fault) {
  if (condition) return;
  std::fprintf(stderr, "%s\n", fault.c_str());
  std::_Exit(1);
}

class Caller {
 public:
  Caller(const std::string& address, const v1::CompileStreamRequest& request) : request_(request) {
    grpc::ChannelArguments own_connection;
    own_connection.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
    stub_ = v1::CompileService::NewStub(
        grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), own_connection));
  }

  template <typename Take>
  void Call(const Take& take) const {
    grpc::ClientContext context;
    const auto stream = stub_->CompileStream(&context);
    stream->Write(request_);
    bool hit = false;
    for (v1::CompileStreamResponse part; stream->Read(&part); take(part)) {
      Require(!part.has_missing(), "the daemon has not compiled this file");
      hit |= part.cache().hit();
    }
    const grpc::Status status = stream->Finish();
    Require(status.ok(), status.error_message());
    Require(hit != request_.start().has_job(), hit ? "it was a hit" : "it was no hit");
  }

 private:
  const v1::CompileStreamRequest& request_;
  std::unique_ptr<v1::CompileService::Stub> stub_;
};

// Its replies are serialized once, and never copied.
class BareService final : public grpc::CallbackGenericService {
 public:
  explicit BareService(const Caller& daemon) {
    daemon.Call([this](const v1::CompileStreamResponse& part) {
      const grpc::Slice bytes(part.SerializeAsString());
      replies_.emplace_back(&bytes, 1);
    });
  }

 private:
  class Replay final : public grpc::ServerGenericBidiReactor {
   public:
    explicit Replay(const std::vector<grpc::ByteBuffer>& replies) : replies_(replies) {
      StartRead(&request_);
    }
    void OnReadDone(bool ok) override { OnWriteDone(ok); }
    void OnWriteDone(bool ok) override {
      if (!ok || next_ == replies_.size()) return Finish(grpc::Status::OK);
      StartWrite(&replies_[next_++]);
    }
    void OnDone() override { delete this; }

   private:
    const std::vector<grpc::ByteBuffer>& replies_;
    grpc::ByteBuffer request_;
    size_t next_ = 0;
  };

  grpc::ServerGenericBidiReactor* CreateReactor(
      grpc::GenericCallbackServerContext* /*context*/) override {
    return new Replay(replies_);
  }

  std::vector<grpc::ByteBuffer> replies_;
};

void ServeBare(const Caller& daemon) {
  BareService service(daemon);
  grpc::ServerBuilder builder;
  int port = 0;
  builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port);
  builder.RegisterCallbackGenericService(&service);
  const std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  std::printf("%d\n", port);
  std::fflush(stdout);
  while (std::getchar() != EOF) {
  }
}

void MakeCalls(const std::vector<Caller>& callers, Seconds duration) {
  const auto ignore = [](const v1::CompileStreamResponse&) {};
  for (const Caller& caller : callers) caller.Call(ignore);
  std::vector<std::vector<double>> times(callers.size());
  const std::clock_t cpu_before = std::clock();
  const Clock::time_point start = Clock::now();
  std::vector<std::jthread> threads;
  threads.reserve(callers.size());
  for (size_t i = 0; i < callers.size(); ++i) {
    threads.emplace_back([&, i] {
      for (auto before = Clock::now(); before - start < duration; before = Clock::now()) {
        callers[i].Call(ignore);
        times[i].push_back(Seconds(Clock::now() - before).count());
      }
    });
  }
  threads.clear();
  const double seconds = Seconds(Clock::now() - start).count();
  std::vector<double> all;
  for (const std::vector<double>& some : times) all.insert(all.end(), some.begin(), some.end());
  std::ranges::sort(all);
  std::printf(R"({"rate": %f, "p50": %f, "p99": %f, "client_cores": %f})",
              static_cast<double>(all.size()) / seconds, all[all.size() / 2],
              all[all.size() * 99 / 100],
              static_cast<double>(std::clock() - cpu_before) / CLOCKS_PER_SEC / seconds);
}

void Run(const std::vector<std::string>& words) {
  Require(words.size() == (words.size() > 1 && words[1] == "bare" ? 4 : 6), "see rpc_benchmark.cc");
  const absl::StatusOr<SharedBytes> file = host::ReadFile(words[3], core::kMaxGraphFileBytes);
  const absl::StatusOr<OutgoingModel> model =
      file.ok() ? OutgoingModel::From(file->view()) : file.status();
  Require(model.ok(), model.status().ToString());
  v1::CompileStreamRequest request;
  *request.mutable_start()->mutable_file() = model->file();
  if (words[1] == "bare") return ServeBare(Caller(words[2], request));

  std::vector<v1::CompileStreamRequest> requests(std::stoul(words[4]), request);
  std::vector<Caller> callers;
  for (v1::CompileStreamRequest& own : requests) {
    if (words[1] == "compiles") {
      own.mutable_start()->mutable_job()->set_cache(v1::CACHE_POLICY_SKIP);
      // A budget of its own keeps it from being merged with the others.
      own.mutable_start()->mutable_options()->set_max_flash_bytes(UINT32_MAX - callers.size());
    }
    callers.emplace_back(words[2], own);
  }
  MakeCalls(callers, Seconds(std::stod(words[5])));
}

}  // namespace
}  // namespace nforge

int main(int argc, char** argv) try { nforge::Run({argv, argv + argc}); } catch (...) {
  return 2;
}
