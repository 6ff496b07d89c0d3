#include "server/scheduler/job_history.h"

#include <algorithm>
#include <utility>

#include "core/base/text.h"

namespace nforge::server {

void JobHistory::Add(const std::string& tenant, neutron::v1::Job job, const absl::Status& outcome) {
  job.set_stage(neutron::v1::JOB_STAGE_FINISHED);
  job.clear_progress();
  job.set_code(absl::StatusCodeToString(outcome.code()));
  job.set_error(PrintableLines(outcome.message(), 1000));
  by_tenant_[tenant].push_front(std::move(job));
  if (++count_ <= kMaxJobs) return;
  // A busy tenant must not push a quiet one's failures out.
  const auto busiest = std::ranges::max_element(
      by_tenant_, {}, [](const auto& entry) { return entry.second.size(); });
  busiest->second.pop_back();
  --count_;
  if (busiest->second.empty()) by_tenant_.erase(busiest);
}

void JobHistory::AddHit(const std::string& tenant, neutron::v1::Job job) {
  // More than a page shows.
  constexpr ptrdiff_t kSearched = 64;
  Jobs& jobs = by_tenant_[tenant];
  const auto end = jobs.begin() + std::min(std::ssize(jobs), kSearched),
             same = std::find_if(jobs.begin(), end, [&job](const neutron::v1::Job& other) {
               return other.cache_key() == job.cache_key() && other.name() == job.name();
             });
  job.set_sharers(same == end ? 1 : same->sharers() + 1);
  if (same != end) {
    jobs.erase(same);
    --count_;
  }
  Add(tenant, std::move(job), absl::OkStatus());
}

const JobHistory::Jobs& JobHistory::Of(const std::string& tenant) const {
  const auto found = by_tenant_.find(tenant);
  return found == by_tenant_.end() ? none_ : found->second;
}

}  // namespace nforge::server
