#ifndef NFORGE_SERVER_SESSION_SERVICES_H_
#define NFORGE_SERVER_SESSION_SERVICES_H_

#include <algorithm>
#include <chrono>

#include "host/engine/engine.h"
#include "server/scheduler/scheduler.h"
#include "server/session/known_requests.h"
#include "server/session/result_charges.h"
#include "server/session/upload.h"
#include "server/workers/workers.h"

namespace nforge::server {

struct ServiceSettings {
  int workers = 1;
  int max_queue = 1024;
  int max_requests = 4096;
  int64_t max_bytes_in_flight = int64_t{4} << 30;
  int max_job_seconds = 3600;
  host::TenantLimit tenant_jobs;
};

// What all sessions share.
struct Services {
  // The intake pool has this many more threads than the compilers' pool, each with a worker
  // process. So reading one large file does not hold up the hits.
  static constexpr int kExtraIntakeThreads = 2;
  // For jobs that a flood would shut out. Each has a worker process too.
  static constexpr int kSpareCompilers = 2;

  Services(const ServiceSettings& settings, const host::Engine& engine, Workers& workers,
           host::Observer& observer)
      : engine(engine),
        workers(workers),
        observer(observer),
        max_job_time(settings.max_job_seconds),
        requests("requests", "requests in flight", settings.max_requests, observer),
        bytes("bytes", "bytes in flight", settings.max_bytes_in_flight, observer),
        results(bytes),
        parked(settings.max_bytes_in_flight / 4),
        scheduler({settings.workers, kSpareCompilers, settings.tenant_jobs}, settings.max_queue,
                  observer),
        intake("intake", {.threads = settings.workers + kExtraIntakeThreads, .spare_threads = 1},
               observer) {}

  const host::Engine& engine;
  Workers& workers;
  host::Observer& observer;
  const std::chrono::seconds max_job_time;
  // A request counts until its call and its job have both ended.
  host::Quota requests;
  // Files, blobs and results.
  host::Quota bytes;
  ResultCharges results;
  ParkedUploads parked;
  KnownRequests known;
  Scheduler scheduler;
  // Receives, has models read, and answers hits. So a hit never waits behind a compile.
  host::FairPool intake;
};

}  // namespace nforge::server

#endif  // NFORGE_SERVER_SESSION_SERVICES_H_
