#include "server/session/known_requests.h"

#include "core/driver/origins.h"

namespace nforge::server {

namespace v1 = neutron::v1;

std::string KnownRequests::NameOf(std::string_view tenant, const v1::Start& start) {
  return host::CacheName{"start", tenant, start.SerializeAsString()}.Key();
}

void KnownRequests::Remember(std::string_view name, const v1::Graph* graph, v1::Report& report) {
  const v1::Graph origins = graph != nullptr ? core::OriginsFor(*graph, report) : v1::Graph();
  const bool is_small = report.ByteSizeLong() <= size_t{64} << 10;
  memory_.Store(
      name, {SharedBytes(report.cache_key().digest()), SharedBytes::Borrow(is_small ? "small" : ""),
             SharedBytes(origins.SerializeAsString())});
}

std::optional<CompileResult> KnownRequests::Answer(const host::Engine& engine,
                                                   std::string_view tenant, std::string_view name,
                                                   host::Reach reach) {
  const std::optional<host::Record> known = memory_.Load(name);
  v1::Graph origins;
  if (!known || (reach == host::Reach::kMemory && (*known)[1].size() == 0) ||
      !origins.ParseFromString(known->back().view()))
    return std::nullopt;
  std::optional<CompileResult> result = engine.Lookup(tenant, known->front().view(), reach);
  if (result) core::AttachOrigins(origins, result->report);
  return result;
}

}  // namespace nforge::server
