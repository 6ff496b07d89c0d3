#ifndef NFORGE_SERVER_SCHEDULER_JOB_HISTORY_H_
#define NFORGE_SERVER_SCHEDULER_JOB_HISTORY_H_

#include <deque>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "neutron/v1/compile_service.pb.h"

namespace nforge::server {

// The last requests that have ended, by tenant and the latest first. It is not synchronized.
class JobHistory {
 public:
  using Jobs = std::deque<neutron::v1::Job>;

  static constexpr size_t kMaxJobs = 1000;

  void Add(const std::string& tenant, neutron::v1::Job job, const absl::Status& outcome);
  // It takes the place of a recent one of the same name and key, and counts that among its sharers.
  void AddHit(const std::string& tenant, neutron::v1::Job job);

  const Jobs& Of(const std::string& tenant) const;
  const absl::flat_hash_map<std::string, Jobs>& by_tenant() const { return by_tenant_; }

 private:
  absl::flat_hash_map<std::string, Jobs> by_tenant_;
  size_t count_ = 0;
  const Jobs none_;
};

}  // namespace nforge::server

#endif  // NFORGE_SERVER_SCHEDULER_JOB_HISTORY_H_
