#include "client/library/remote_compiler.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "core/import/graph_file.h"
#include "neutron/v1/compile_service.grpc.pb.h"

namespace nforge {
namespace {

namespace v1 = neutron::v1;
using Stream = grpc::ClientReaderWriter<v1::CompileStreamRequest, v1::CompileStreamResponse>;

constexpr size_t kChunkBytes = size_t{1} << 20;

// A failed write means that the server has already answered; Finish tells how.
void Send(Stream& stream, std::string_view file, const v1::CompileOptions& options) {
  v1::CompileStreamRequest request;
  *request.mutable_options() = options;
  size_t offset = 0;
  do {
    request.set_graph_chunk(file.substr(offset, kChunkBytes));
    if (!stream.Write(request)) return;
    request.clear_options();
    offset += kChunkBytes;
  } while (offset < file.size());
  stream.WritesDone();
}

// False if the reply has no valid report.
bool Receive(Stream& stream, CompileResult& result) {
  std::string report;
  std::vector<std::pair<std::string, std::string>> files;
  for (v1::CompileStreamResponse reply; stream.Read(&reply);) {
    if (reply.has_cache()) {
      result.cache_key = reply.cache().key();
      result.cache_hit = reply.cache().hit();
    } else if (reply.has_artifact_chunk()) {
      const v1::Artifact& chunk = reply.artifact_chunk();
      if (files.empty() || files.back().first != chunk.name()) files.emplace_back(chunk.name(), "");
      files.back().second += chunk.data();
    }
    report += reply.report_chunk();
  }
  for (auto& [name, data] : files)
    result.artifacts.push_back({std::move(name), SharedBytes(std::move(data))});
  return !report.empty() && result.report.ParseFromString(report);
}

class RemoteCompiler final : public Compiler {
 public:
  explicit RemoteCompiler(const RemoteSettings& settings)
      : settings_(settings),
        stub_(v1::CompileService::NewStub(
            grpc::CreateChannel(settings.address, grpc::InsecureChannelCredentials()))) {}

  absl::StatusOr<CompileResult> Compile(std::string_view file,
                                        const v1::CompileOptions& options) override {
    std::string graph;
    if (IsArchive(file)) {
      // Most of an export is float weights that its graph no longer uses.
      NFORGE_ASSIGN_OR_RETURN(const auto message, ParseGraphFile(file));
      file = graph = message->SerializeAsString();
    }
    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + settings_.timeout);
    const std::unique_ptr<Stream> stream = stub_->CompileStream(&context);
    Send(*stream, file, options);
    CompileResult result;
    const bool complete = Receive(*stream, result);
    const grpc::Status status = stream->Finish();
    if (!status.ok()) return Explain(status);
    if (!complete) return absl::InternalError("the server's reply has no valid report");
    return result;
  }

 private:
  absl::Status Explain(const grpc::Status& status) const {
    const std::string server = Quoted(settings_.address),
                      detail = Printable(status.error_message(), 400);
    switch (status.error_code()) {
      case grpc::StatusCode::UNAVAILABLE:
        return absl::UnavailableError(absl::StrCat("cannot reach the server at ", server, " (",
                                                   detail,
                                                   "). Start nforged there, or use --local"));
      case grpc::StatusCode::UNIMPLEMENTED:
        return absl::UnavailableError(
            absl::StrCat("the server at ", server, " is not nforged (", detail, ")"));
      case grpc::StatusCode::DEADLINE_EXCEEDED:
        return absl::DeadlineExceededError(
            absl::StrCat("the server at ", server, " did not answer in time"));
      default:
        return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
    }
  }

  const RemoteSettings settings_;
  const std::unique_ptr<v1::CompileService::Stub> stub_;
};

}  // namespace

std::unique_ptr<Compiler> MakeRemoteCompiler(const RemoteSettings& settings) {
  return std::make_unique<RemoteCompiler>(settings);
}

}  // namespace nforge
