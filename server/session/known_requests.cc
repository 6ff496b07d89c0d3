#include "server/session/known_requests.h"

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

}  // namespace

std::string KnownRequests::NameOf(std::string_view tenant, const v1::Start& start) {
  if (start.job().cache() != v1::CACHE_POLICY_UNSPECIFIED || start.job().detach()) return "";
  return host::CacheName{"start", tenant, start.SerializeAsString()}.Key();
}

void KnownRequests::Remember(std::string_view name, const v1::Graph& graph, v1::Report& report) {
  const v1::Graph origins = core::OriginsFor(graph, report);
  const Known known = {SharedBytes(report.cache_key().digest()),
                       report.ByteSizeLong() <= kSmallReportBytes,
                       SharedBytes(origins.SerializeAsString())};
  memory_.Store(name, known.ToRecord());
}

std::optional<Reply> KnownRequests::Answer(const host::Engine& engine, std::string_view tenant,
                                           std::string_view name, host::Reach reach) {
  const std::optional<host::Record> record = name.empty() ? std::nullopt : memory_.Load(name);
  if (!record) return std::nullopt;
  const Known known = Known::From(*record);
  v1::Graph origins;
  if ((reach == host::Reach::kMemory && !known.is_small) ||
      !origins.ParseFromString(known.origins.view()))
    return std::nullopt;
  std::optional<CompileResult> result = engine.Lookup(tenant, known.key.view(), reach);
  if (!result) return std::nullopt;
  core::AttachOrigins(origins, result->report);
  return Reply::Of(*std::move(result));
}

}  // namespace nforge::server
