#include "server/scheduler/scheduler.h"

#include <algorithm>
#include <atomic>
#include <set>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/base/status_macros.h"
#include "host/pool/guarded.h"

namespace nforge::server {
namespace {

namespace v1 = neutron::v1;

constexpr auto kHeartbeat = std::chrono::seconds(1);

// A request that skips the cache must not be handed a result that came from it.
std::string WorkKey(const Scheduler::Submission& submission) {
  return absl::StrCat(submission.options.cache(), submission.facts.cache_key(), submission.tenant);
}

}  // namespace

// Its jobs own it, and so does the worker that is running it.
struct Scheduler::Work {
  std::string key;
  std::string tenant;
  std::unique_ptr<host::Task> task;
  host::Reservation place_in_queue;
  std::vector<Job*> jobs;
  int priority = -host::kMaxPriority;
  v1::JobStage stage = v1::JOB_STAGE_QUEUED;
  std::string progress;
  std::atomic<bool> abandoned = false;
  // Its last job ended at its deadline.
  std::atomic<bool> is_late = false;
};

struct Scheduler::Job : std::enable_shared_from_this<Job> {
  Submission submission;
  // Null once it has ended.
  std::shared_ptr<Work> work;
  std::vector<std::weak_ptr<JobWatcher>> watchers;
  Clock::time_point started;
  Clock::time_point last_status;
  // When it ends if no watcher comes back.
  Clock::time_point deserted_at = Clock::time_point::max();
};

// Calls to watchers, and objects to free, put off until the lock is released. It is declared before
// the lock, so that it is destroyed after it.
class Scheduler::Notices {
 public:
  Notices() = default;
  Notices(const Notices&) = delete;
  Notices& operator=(const Notices&) = delete;
  ~Notices() {
    // One watcher's failure must not keep the news from the others.
    for (const auto& call : calls_) host::Guarded(call).IgnoreError();
  }

  void Tell(const Job& job, const std::function<void(JobWatcher&)>& tell) {
    for (const std::weak_ptr<JobWatcher>& weak : job.watchers) {
      calls_.emplace_back([weak, tell] {
        if (const std::shared_ptr<JobWatcher> watcher = weak.lock()) tell(*watcher);
      });
    }
  }

  void TellStatus(const Job& job, const v1::Job& status) {
    Tell(job, [status](JobWatcher& watcher) { watcher.OnStatus(status); });
  }

  void FreeLater(std::shared_ptr<void> object) { objects_.push_back(std::move(object)); }

 private:
  std::vector<std::function<void()>> calls_;
  std::vector<std::shared_ptr<void>> objects_;
};

Scheduler::Scheduler(host::FairPool::Size size, int max_queue, host::Observer& observer,
                     std::function<Clock::time_point()> now)
    : observer_(observer),
      now_(std::move(now)),
      queue_("queue", "jobs in its queue", max_queue, observer),
      pool_("compiler", std::move(size), observer) {}

Scheduler::~Scheduler() {
  CancelAll(absl::UnavailableError("the server is stopping"));
  // A converter's thread may hold a piece of work for a moment, and be about to call us.
  while (queue_.used() > 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

bool Scheduler::Join(const Submission& submission, const std::shared_ptr<JobWatcher>& watcher) {
  Notices notices;
  const Lock lock(mutex_);
  const auto found = work_.find(WorkKey(submission));
  if (found == work_.end()) return false;
  AddJob(submission, watcher, found->second.lock(), notices);
  return true;
}

absl::Status Scheduler::Submit(const Submission& submission,
                               const std::shared_ptr<JobWatcher>& watcher,
                               std::unique_ptr<host::Task> task) {
  Notices notices;
  const Lock lock(mutex_);
  const std::string key = WorkKey(submission);
  if (const auto found = work_.find(key); found != work_.end()) {
    AddJob(submission, watcher, found->second.lock(), notices);
    return absl::OkStatus();
  }
  NFORGE_ASSIGN_OR_RETURN(host::Reservation place, queue_.Reserve(submission.tenant, 1));
  const auto work =
      std::make_shared<Work>(key, submission.tenant, std::move(task), std::move(place));
  work_.emplace(key, work);
  AddJob(submission, watcher, work, notices);
  return absl::OkStatus();
}

void Scheduler::AddJob(const Submission& submission, const std::shared_ptr<JobWatcher>& watcher,
                       const std::shared_ptr<Work>& work, Notices& notices) {
  const auto job = std::make_shared<Job>();
  job->submission = submission;
  job->work = work;
  job->started = job->last_status = now_();
  job->watchers.push_back(watcher);
  jobs_.emplace(submission.facts.id(), job);
  const bool is_first = work->jobs.empty();
  if (!is_first) observer_.OnMerge("request");
  work->jobs.push_back(job.get());
  notices.TellStatus(*job, StatusOf(*job));
  if (!is_first && submission.options.priority() <= work->priority) return;
  // More urgent now, so it is queued again further ahead. The later of its two turns does nothing.
  work->priority = submission.options.priority();
  if (work->stage == v1::JOB_STAGE_QUEUED) Enqueue(work);
  if (work->stage == v1::JOB_STAGE_CONVERTING) work->task->Raise(work->priority);
}

void Scheduler::Enqueue(const std::shared_ptr<Work>& work) {
  pool_.Post(
      work->tenant, work->priority, [this, weak = std::weak_ptr(work)] { RunStep(weak); },
      work->task->is_long() ? host::FairPool::kLong : host::FairPool::kShort);
}

void Scheduler::SetStage(Work& work, v1::JobStage stage, Notices& notices) const {
  work.stage = stage;
  work.progress.clear();
  for (const Job* job : work.jobs) notices.TellStatus(*job, StatusOf(*job));
}

void Scheduler::RunStep(const std::weak_ptr<Work>& queued) {
  const std::shared_ptr<Work> work = queued.lock();
  {
    Notices notices;
    const Lock lock(mutex_);
    if (!work || work->abandoned || work->stage != v1::JOB_STAGE_QUEUED) return;
    SetStage(*work, v1::JOB_STAGE_COMPILING, notices);
  }
  const auto check = [&work] {
    if (!work->abandoned) return absl::OkStatus();
    return work->is_late ? absl::DeadlineExceededError("the job's deadline has passed")
                         : absl::CancelledError("no job waits for it");
  };
  // Heartbeats take it to the watchers.
  const auto note_progress = [&](std::string_view text) {
    const Lock lock(mutex_);
    work->progress = text;
  };
  absl::StatusOr<std::optional<CompileResult>> step =
      host::Guarded([&] { return work->task->Run(check, note_progress); });
  if (!step.ok()) return Deliver(work, step.status());
  if (std::optional<CompileResult>& result = *step) return Deliver(work, *std::move(result));
  if (work->task->converts()) {
    Notices notices;
    const Lock lock(mutex_);
    SetStage(*work, v1::JOB_STAGE_CONVERTING, notices);
    work->task->Raise(work->priority);
  }
  work->task->WhenReady([this, queued] {
    const std::shared_ptr<Work> waiting = queued.lock();
    if (!waiting) return;
    const Lock lock(mutex_);
    waiting->stage = v1::JOB_STAGE_QUEUED;
    if (!waiting->abandoned) Enqueue(waiting);
  });
}

void Scheduler::Deliver(const std::shared_ptr<Work>& work,
                        const absl::StatusOr<CompileResult>& result) {
  work->task.reset();
  std::vector<std::shared_ptr<Job>> jobs;
  {
    const Lock lock(mutex_);
    Unlist(*work);
    work->place_in_queue = nullptr;
    for (Job* job : work->jobs) jobs.push_back(job->shared_from_this());
  }
  for (const std::shared_ptr<Job>& job : jobs) {
    const Submission& submission = job->submission;
    absl::StatusOr<CompileResult> own = host::Guarded([&] {
      absl::StatusOr<CompileResult> copy = result;
      if (copy.ok()) submission.personalize(*copy);
      return copy;
    });
    Notices notices;
    Lock lock(mutex_);
    if (own.ok() && job->work && (submission.options.detach() || job->watchers.empty())) {
      // Before the job ends, so that a client always finds one or the other.
      lock.unlock();
      if (const absl::Status kept = host::Guarded([&] { submission.keep(*own); }); !kept.ok())
        own = kept;
      lock.lock();
    }
    EndJob(job, std::move(own), notices);
  }
}

void Scheduler::Unlist(const Work& work) {
  // Only once: new work may have taken the key since.
  const auto listed = work_.find(work.key);
  if (listed != work_.end() && listed->second.lock().get() == &work) work_.erase(listed);
}

void Scheduler::EndJob(const std::shared_ptr<Job>& job, absl::StatusOr<CompileResult> result,
                       Notices& notices) {
  if (!job->work) return;
  if (job->submission.is_remembered)
    finished_.Add(job->submission.tenant, StatusOf(*job), result.status());

  std::erase(job->work->jobs, job.get());
  if (job->work->jobs.empty()) {
    // A client that has the same deadline leaves a moment before it.
    job->work->is_late = now_() + std::chrono::milliseconds(100) >= job->submission.deadline;
    job->work->abandoned = true;
    Unlist(*job->work);
  }
  notices.FreeLater(std::move(job->work));
  notices.FreeLater(job);
  notices.Tell(*job, [shared = std::make_shared<absl::StatusOr<CompileResult>>(std::move(result)),
                      alone = job->watchers.size() == 1](JobWatcher& watcher) {
    watcher.OnDone(alone ? std::move(*shared) : host::Guarded([&] { return *shared; }));
  });
  jobs_.erase(job->submission.facts.id());
}

bool Scheduler::Watch(const std::string& tenant, const std::string& id,
                      const std::shared_ptr<JobWatcher>& watcher) {
  Notices notices;
  const Lock lock(mutex_);
  const auto found = jobs_.find(id);
  if (found == jobs_.end() || found->second->submission.tenant != tenant) return false;
  Job& job = *found->second;
  job.watchers.push_back(watcher);
  job.deserted_at = Clock::time_point::max();
  notices.TellStatus(job, StatusOf(job));
  return true;
}

bool Scheduler::Cancel(const std::string& tenant, const std::string& id) {
  Notices notices;
  const Lock lock(mutex_);
  const auto found = jobs_.find(id);
  if (found == jobs_.end() || found->second->submission.tenant != tenant) return false;
  EndJob(std::shared_ptr(found->second), absl::CancelledError("the job was cancelled"), notices);
  return true;
}

void Scheduler::Unwatch(const std::string& id) {
  Notices notices;
  const Lock lock(mutex_);
  const auto found = jobs_.find(id);
  if (found == jobs_.end()) return;
  const std::shared_ptr<Job> job = found->second;
  std::erase_if(job->watchers, std::mem_fn(&std::weak_ptr<JobWatcher>::expired));
  const v1::JobOptions& options = job->submission.options;
  if (!job->watchers.empty() || options.detach()) return;
  job->deserted_at = now_() + std::chrono::seconds(options.linger_seconds());
  if (options.linger_seconds() == 0) EndJob(job, absl::CancelledError("its client left"), notices);
}

void Scheduler::CancelAll(const absl::Status& reason) {
  Notices notices;
  const Lock lock(mutex_);
  for (const auto& [id, job] : decltype(jobs_)(jobs_)) EndJob(job, reason, notices);
}

void Scheduler::Tick() {
  Notices notices;
  const Lock lock(mutex_);
  const Clock::time_point now = now_();
  std::vector<std::shared_ptr<Job>> expired;
  for (const auto& [id, job] : jobs_) {
    if (now >= std::min(job->submission.deadline, job->deserted_at)) {
      expired.push_back(job);
    } else if (now - job->last_status >= kHeartbeat) {
      job->last_status = now;
      notices.TellStatus(*job, StatusOf(*job));
    }
  }
  for (const std::shared_ptr<Job>& job : expired) {
    EndJob(job,
           now >= job->submission.deadline
               ? absl::DeadlineExceededError("the job's deadline has passed")
               : absl::CancelledError("its client left"),
           notices);
  }
}

std::vector<v1::Job> Scheduler::List(const std::string& tenant) const {
  const Lock lock(mutex_);
  std::vector<v1::Job> listed;
  for (const auto& [id, job] : jobs_) {
    if (job->submission.tenant == tenant) listed.push_back(StatusOf(*job));
  }
  std::ranges::sort(listed, std::greater(), &v1::Job::seconds);
  listed.resize(std::min(listed.size(), JobHistory::kMaxJobs));
  std::ranges::copy(finished_.Of(tenant), std::back_inserter(listed));
  return listed;
}

v1::Job Scheduler::Find(const std::string& tenant, const std::string& id) const {
  const Lock lock(mutex_);
  if (const auto found = jobs_.find(id);
      found != jobs_.end() && found->second->submission.tenant == tenant)
    return StatusOf(*found->second);
  const JobHistory::Jobs& finished = finished_.Of(tenant);
  if (const auto found = std::ranges::find(finished, id, &v1::Job::id); found != finished.end())
    return *found;
  v1::Job unknown;
  unknown.set_id(id);
  return unknown;
}

void Scheduler::NoteRefusal(const std::string& tenant, v1::Job request, const absl::Status& error) {
  const Lock lock(mutex_);
  if (!jobs_.contains(request.id()) &&
      std::ranges::count(finished_.Of(tenant), request.id(), &v1::Job::id) == 0)
    refused_.Add(tenant, std::move(request), error);
}

void Scheduler::NoteHit(const std::string& tenant, v1::Job request) {
  const Lock lock(mutex_);
  // A job that found its result in the cache is among the latest that have finished.
  const JobHistory::Jobs& finished = finished_.Of(tenant);
  if (finished.empty() || finished.front().id() != request.id())
    hits_.AddHit(tenant, std::move(request));
}

JobHistory::Jobs Scheduler::Hits(const std::string& tenant) const {
  const Lock lock(mutex_);
  return hits_.Of(tenant);
}

JobHistory::Jobs Scheduler::Refusals(const std::string& tenant) const {
  const Lock lock(mutex_);
  return refused_.Of(tenant);
}

std::vector<std::string> Scheduler::Tenants() const {
  std::set<std::string> tenants;
  const Lock lock(mutex_);
  for (const auto& [id, job] : jobs_) tenants.insert(job->submission.tenant);
  for (const JobHistory* history : {&finished_, &refused_, &hits_}) {
    for (const auto& [tenant, jobs] : history->by_tenant()) tenants.insert(tenant);
  }
  return {tenants.begin(), tenants.end()};
}

v1::Job Scheduler::StatusOf(const Job& job) const {
  v1::Job status = job.submission.facts;
  status.set_stage(job.work->stage);
  status.set_progress(job.work->progress);
  status.set_priority(job.submission.options.priority());
  status.set_seconds(Seconds(now_() - job.started));
  status.set_sharers(job.work->jobs.size());
  return status;
}

}  // namespace nforge::server
