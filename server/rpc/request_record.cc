#include "server/rpc/request_record.h"

#include "absl/strings/str_cat.h"
#include "core/base/text.h"
#include "host/files/files.h"
#include "host/pool/quota.h"
#include "server/telemetry/log.h"

namespace nforge::server {
namespace {

// A client drops a status that exceeds 8 KB once it is percent-encoded.
std::string Shortened(std::string_view message) {
  size_t encoded = 0;
  for (size_t i = 0; i < message.size(); ++i) {
    const auto byte = static_cast<uint8_t>(message[i]);
    if (encoded > 7000 && (byte & 0xC0) != 0x80) return absl::StrCat(message.substr(0, i), "...");
    encoded += byte < ' ' || byte > '~' || byte == '%' ? 3 : 1;
  }
  return std::string(message);
}

}  // namespace

RequestRecord::RequestRecord(std::string_view rpc, grpc::CallbackServerContext& context,
                             Telemetry& telemetry)
    : rpc_(rpc), context_(&context), telemetry_(&telemetry), id_(host::RandomName()) {}

grpc::Status RequestRecord::Close(const absl::Status& status, neutron::v1::Job facts,
                                  const Reply* reply) const {
  const double seconds = Seconds(Clock::now() - start_);
  telemetry_->OnRequestDone(rpc_, status.code(), seconds);
  // A repeated request is answered before its model is read.
  if (reply != nullptr) facts.set_cache_key(reply->key);
  if (reply != nullptr && facts.name().empty()) facts.set_name(Printable(reply->graph_name));
  LogLine line(absl::IsInternal(status) ? LogLevel::kError : LogLevel::kInfo, "request");
  line.Text("id", id_).Text("rpc", rpc_).Text("tenant", tenant_).Text("peer", context_->peer());
  line.Text("code", absl::StatusCodeToString(status.code()))
      .Number("seconds", seconds)
      .Text("error", status.message());
  line.Text("model", facts.name()).Text("target", facts.target()).Text("key", facts.cache_key());
  if (reply != nullptr) {
    line.Text("cache", reply->cache_hit ? "hit" : "miss").Text("graph", reply->graph_name);
    line.Text("converter", reply->converter_version)
        .Number("partitions", reply->partitions)
        .Number("fallbacks", reply->fallbacks);
  }
  facts.set_seconds(seconds);
  if (listener_ && (!status.ok() || (reply != nullptr && reply->cache_hit)))
    listener_(std::move(facts), status);
  context_->AddTrailingMetadata("nforge-request-id", id_);
  if (const auto delay = host::RetryDelay(status))
    context_->AddTrailingMetadata("grpc-retry-pushback-ms", absl::StrCat(delay->count()));
  return {static_cast<grpc::StatusCode>(status.code()), Shortened(status.message())};
}

}  // namespace nforge::server
