#ifndef NFORGE_SERVER_SCHEDULER_SCHEDULER_H_
#define NFORGE_SERVER_SCHEDULER_SCHEDULER_H_

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "host/engine/task.h"
#include "host/lock/mutex.h"
#include "host/pool/fair_pool.h"
#include "host/pool/quota.h"
#include "neutron/v1/compile_service.pb.h"
#include "server/scheduler/job_history.h"

namespace nforge::server {

// Called on any thread, and never under the scheduler's lock.
class JobWatcher {
 public:
  virtual ~JobWatcher() = default;
  virtual void OnStatus(const neutron::v1::Job& status) = 0;
  // Once.
  virtual void OnDone(absl::StatusOr<CompileResult> result) = 0;
};

// A job is one request's claim on a piece of work. Jobs of one tenant with the same key share their
// work, which is cancelled when the last of them ends.
class Scheduler {
 public:
  struct Submission {
    // Its id, its cache key, and what else is known from the start.
    neutron::v1::Job facts;
    std::string tenant;
    neutron::v1::JobOptions options;
    Clock::time_point deadline = Clock::time_point::max();
    // Adds what the shared result lacks for this request.
    std::function<void(CompileResult&)> personalize;
    // Stores a result that no watcher is there to take.
    std::function<void(const CompileResult&)> keep;
    // Given back when the job ends.
    host::Reservation reservation;
    // False for a job that is forgotten once it ends.
    bool is_remembered = true;
  };

  Scheduler(host::FairPool::Size size, int max_queue, host::Observer& observer,
            std::function<Clock::time_point()> now = Clock::now);
  // Cancels every job.
  ~Scheduler();

  // False if the work is not under way. A detached job needs no watcher.
  bool Join(const Submission& submission, const std::shared_ptr<JobWatcher>& watcher);
  // Drops the task if the work is under way. RESOURCE_EXHAUSTED if the queue is full.
  absl::Status Submit(const Submission& submission, const std::shared_ptr<JobWatcher>& watcher,
                      std::unique_ptr<host::Task> task);

  // False unless the tenant has such a job that is not finished.
  bool Watch(const std::string& tenant, const std::string& id,
             const std::shared_ptr<JobWatcher>& watcher);
  bool Cancel(const std::string& tenant, const std::string& id);
  // One of the job's watchers has been destroyed.
  void Unwatch(const std::string& id);
  void CancelAll(const absl::Status& reason);

  std::vector<neutron::v1::Job> List(const std::string& tenant) const;
  // Finished or not. It has only the id if the tenant has no such job.
  neutron::v1::Job Find(const std::string& tenant, const std::string& id) const;
  // Notes a request that has failed or was a hit, unless it became a job. Such requests are kept
  // apart from the jobs, so that a flood of them pushes out no job's outcome.
  void NoteRefusal(const std::string& tenant, neutron::v1::Job request, const absl::Status& error);
  void NoteHit(const std::string& tenant, neutron::v1::Job request);
  JobHistory::Jobs Refusals(const std::string& tenant) const;
  // Each stands for as many as it has `sharers`.
  JobHistory::Jobs Hits(const std::string& tenant) const;
  // The tenants that have any of these to list.
  std::vector<std::string> Tenants() const;

  // Ends the jobs whose deadline or linger is over, and sends heartbeats. To be called often.
  void Tick();

  host::FairPool::Load load() const { return pool_.load(); }
  int64_t queued() const { return queue_.used(); }
  int64_t max_queue() const { return queue_.limit(); }

 private:
  struct Work;
  struct Job;
  class Notices;

  void AddJob(const Submission& submission, const std::shared_ptr<JobWatcher>& watcher,
              const std::shared_ptr<Work>& work, Notices& notices)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void EndJob(const std::shared_ptr<Job>& job, absl::StatusOr<CompileResult> result,
              Notices& notices) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void SetStage(Work& work, neutron::v1::JobStage stage, Notices& notices) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Enqueue(const std::shared_ptr<Work>& work);
  void RunStep(const std::weak_ptr<Work>& queued);
  void Deliver(const std::shared_ptr<Work>& work, const absl::StatusOr<CompileResult>& result);
  void Unlist(const Work& work) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  neutron::v1::Job StatusOf(const Job& job) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  host::Observer& observer_;
  const std::function<Clock::time_point()> now_;
  host::Quota queue_;
  mutable Mutex mutex_;
  absl::flat_hash_map<std::string, std::shared_ptr<Job>> jobs_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<std::string, std::weak_ptr<Work>> work_ ABSL_GUARDED_BY(mutex_);
  JobHistory finished_ ABSL_GUARDED_BY(mutex_);
  JobHistory refused_ ABSL_GUARDED_BY(mutex_);
  JobHistory hits_ ABSL_GUARDED_BY(mutex_);
  // Last, since its threads use the rest.
  host::FairPool pool_;
};

}  // namespace nforge::server

#endif  // NFORGE_SERVER_SCHEDULER_SCHEDULER_H_
