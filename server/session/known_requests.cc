#include "server/session/known_requests.h"

#include <utility>
#include <vector>

#include "core/driver/origins.h"

namespace nforge::server {
namespace {

namespace v1 = neutron::v1;

constexpr size_t kSmallReportBytes = size_t{64} << 10;

struct Known {
  SharedBytes key;
  // Its report can be parsed on one of gRPC's threads.
  bool is_small = false;
  // A serialized Graph.
  SharedBytes origins;

  host::Record ToRecord() const {
    return {key, SharedBytes::Borrow(is_small ? "1" : "0"), origins};
  }
  static Known From(const host::Record& record) {
    return {record[0], record[1].view() == "1", record[2]};
  }
};

struct LastReply {
  // The report in the cache that it was made from.
  SharedBytes stored;
  Reply reply;

  host::Record ToRecord() const {
    return {stored,
            reply.report,
            SharedBytes(reply.key),
            SharedBytes(reply.graph_name),
            SharedBytes(reply.converter_version),
            SharedBytes(std::to_string(reply.partitions)),
            SharedBytes(std::to_string(reply.fallbacks))};
  }
  static LastReply From(const host::Record& record) {
    const auto text = [&record](size_t field) { return std::string(record[field].view()); };
    return {record[0],
            {.report = record[1],
             .cache_hit = true,
             .key = text(2),
             .graph_name = text(3),
             .converter_version = text(4),
             .partitions = std::stoi(text(5)),
             .fallbacks = std::stoi(text(6))}};
  }
};

}  // namespace

std::string KnownRequests::NameOf(std::string_view tenant, const v1::Start& start) {
  if (start.job().cache() != v1::CACHE_POLICY_UNSPECIFIED || start.job().detach() ||
      start.job().report_page())
    return "";
  return host::CacheName{"start", tenant, start.SerializeAsString()}.Key();
}

void KnownRequests::Remember(std::string_view name, const v1::Graph& graph, v1::Report& report) {
  const v1::Graph origins = core::OriginsFor(graph, report);
  const Known known = {SharedBytes(report.cache_key().digest()),
                       report.ByteSizeLong() <= kSmallReportBytes,
                       SharedBytes(origins.SerializeAsString())};
  memory_.Store(name, known.ToRecord());
  replies_.Remove(name);
}

std::optional<Reply> KnownRequests::Answer(const host::Engine& engine, std::string_view tenant,
                                           std::string_view name, host::Reach reach) {
  const std::optional<host::Record> record = name.empty() ? std::nullopt : memory_.Load(name);
  if (!record) return std::nullopt;
  const Known known = Known::From(*record);
  if (reach == host::Reach::kMemory && !known.is_small) return std::nullopt;
  std::optional<Reply> reply;
  std::optional<std::vector<Artifact>> artifacts =
      engine.LookupArtifacts(tenant, known.key.view(), reach, [&](std::string_view stored) {
        reply = ReplyTo(name, stored, known.origins.view());
        return reply.has_value();
      });
  if (artifacts && reply) reply->artifacts = *std::move(artifacts);
  return reply;
}

std::optional<Reply> KnownRequests::ReplyTo(std::string_view name, std::string_view stored,
                                            std::string_view origins) {
  // A refresh may have replaced the result since.
  if (const std::optional<host::Record> record = replies_.Load(name)) {
    if (LastReply last = LastReply::From(*record); last.stored.view() == stored)
      return std::move(last.reply);
  }
  CompileResult result = {.cache_hit = true};
  v1::Graph graph;
  if (!result.report.ParseFromString(stored) || !graph.ParseFromString(origins))
    return std::nullopt;
  core::AttachOrigins(graph, result.report);
  Reply reply = Reply::Of(std::move(result));
  // A copy, or it would keep the whole entry in memory.
  if (reply.report.size() <= kSmallReportBytes)
    replies_.Store(name, LastReply{SharedBytes(std::string(stored)), reply}.ToRecord());
  return reply;
}

}  // namespace nforge::server
