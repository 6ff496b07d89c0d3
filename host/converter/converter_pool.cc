#include "host/converter/converter_pool.h"

#include <atomic>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/base/sha256.h"
#include "core/base/status_macros.h"
#include "host/converter/installations.h"
#include "host/lock/mutex.h"
#include "host/pool/guarded.h"

namespace nforge::host {
namespace {

namespace v1 = neutron::v1;

// It leaves out our own build, so an upgrade keeps conversions. The number stands for the way in
// which the converter is called and for the record's parts, and changes with either.
std::string NameOf(const ConverterPool::Order& order, std::string_view digest) {
  const v1::ConverterInfo& info = order.converter->info;
  return absl::StrCat("1 ", digest, " ", info.version(), " ", info.route(), " ",
                      order.settings.target, order.settings.partition ? " partition " : " model ",
                      absl::StrJoin(order.settings.features, ","));
}

Record ToRecord(const core::Conversion& conversion) {
  return {conversion.model, conversion.log, conversion.kernel_selection,
          SharedBytes(conversion.other_version)};
}

std::optional<core::Conversion> Lookup(Cache& cache, const ConverterPool::Order& order,
                                       std::string_view name) {
  if (order.job.cache() != v1::CACHE_POLICY_UNSPECIFIED) return std::nullopt;
  const std::optional<Record> record = cache.Get({"conversion", order.tenant, name});
  if (!record || record->size() != 4) return std::nullopt;
  const Record& parts = *record;
  return core::Conversion{.model = parts[0],
                          .log = parts[1],
                          .kernel_selection = parts[2],
                          .other_version = std::string(parts[3].view())};
}

std::string KeyOf(const ConverterPool::Order& order, std::string_view name) {
  return CacheName{"conversion", order.tenant, name}.Key();
}

std::string FlightKey(const ConverterPool::Order& order, std::string_view name) {
  return absl::StrCat(KeyOf(order, name), order.job.cache());
}

}  // namespace

class ConverterPool::Run {
 public:
  Run(SharedBytes model, int priority) : model_(std::move(model)), priority_(priority) {}

  const SharedBytes& model() const { return model_; }
  absl::StatusOr<core::Conversion> result() const {
    const Lock lock(mutex_);
    return result_;
  }

  // It now waits for a thread. Returns its priority.
  int Queue(const Ticket& ticket) {
    const Lock lock(mutex_);
    waiting_ = ticket;
    return priority_;
  }

  // Returns the ticket if it waits, and must be queued again further ahead.
  std::optional<Ticket> Raise(int priority) {
    const Lock lock(mutex_);
    if (priority <= priority_) return std::nullopt;
    priority_ = priority;
    return waiting_;
  }

  // False for the later of its turns.
  bool TakeTurn() {
    const Lock lock(mutex_);
    return std::exchange(waiting_, std::nullopt).has_value();
  }

  void Finish(absl::StatusOr<core::Conversion> result) {
    Lock lock(mutex_);
    result_ = std::move(result);
    finished_ = true;
    const std::vector<std::function<void()>> listeners = std::move(listeners_);
    lock.unlock();
    for (const auto& listener : listeners) listener();
  }

  void WhenDone(std::function<void()> listener) {
    Lock lock(mutex_);
    if (!finished_) return listeners_.push_back(std::move(listener));
    lock.unlock();
    listener();
  }

 private:
  const SharedBytes model_;
  mutable Mutex mutex_;
  int priority_ ABSL_GUARDED_BY(mutex_);
  std::optional<Ticket> waiting_ ABSL_GUARDED_BY(mutex_);
  bool finished_ ABSL_GUARDED_BY(mutex_) = false;
  absl::StatusOr<core::Conversion> result_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::function<void()>> listeners_ ABSL_GUARDED_BY(mutex_);
};

void ConverterPool::Batch::WhenDone(std::function<void()> done) const {
  // Copied, since `done` may end this batch.
  const std::vector<std::shared_ptr<Run>> runs = runs_;
  const auto count_down = [left = std::make_shared<std::atomic<size_t>>(runs.size()),
                           done = std::move(done)] {
    if (--*left == 0) done();
  };
  for (const std::shared_ptr<Run>& run : runs) run->WhenDone(count_down);
}

void ConverterPool::Batch::Raise(int priority) const {
  for (const std::shared_ptr<Run>& run : runs_) pool_->Raise(*run, priority);
}

absl::StatusOr<std::vector<core::Conversion>> ConverterPool::Batch::Results() const {
  std::vector<core::Conversion> results;
  for (const std::shared_ptr<Run>& run : runs_) {
    NFORGE_ASSIGN_OR_RETURN(results.emplace_back(), run->result());
  }
  return results;
}

ConverterPool::ConverterPool(FairPool::Size size, const ProcessLimits& limits,
                             ConverterGuard* guard, Cache& cache, Claims& claims,
                             Observer& observer)
    : limits_(limits),
      guard_(guard),
      cache_(cache),
      claims_(claims),
      observer_(observer),
      pool_("converter", std::move(size), observer) {}

ConverterPool::Batch ConverterPool::Convert(const Order& order,
                                            std::span<const SharedBytes> models) {
  Batch batch;
  batch.pool_ = this;
  for (const SharedBytes& model : models) batch.runs_.push_back(Start(order, model));
  return batch;
}

std::shared_ptr<ConverterPool::Run> ConverterPool::Start(const Order& order,
                                                         const SharedBytes& model) {
  const std::string name = NameOf(order, HexSha256(model.view())), key = FlightKey(order, name);
  auto run = std::make_shared<Run>(model, order.job.priority());
  {
    const Lock lock(mutex_);
    std::weak_ptr<Run>& slot = runs_[key];
    if (std::shared_ptr<Run> running = slot.lock()) {
      observer_.OnMerge("conversion");
      Raise(*running, order.job.priority());
      return running;
    }
    slot = run;
  }
  // Only now, since a run that was finishing has stored its result before it left the table.
  if (std::optional<core::Conversion> cached = Lookup(cache_, order, name)) {
    Conclude({order, name, run}, *std::move(cached));
  } else {
    Post({order, name, run});
  }
  return run;
}

absl::StatusOr<bool> ConverterPool::Evict(const Order& order, std::string_view digest) {
  return cache_.Remove({"conversion", order.tenant, NameOf(order, digest)});
}

void ConverterPool::Post(const Ticket& ticket) {
  const std::shared_ptr<Run> run = ticket.run.lock();
  Enqueue(ticket, run ? run->Queue(ticket) : 0);
}

void ConverterPool::Raise(Run& run, int priority) {
  if (const std::optional<Ticket> waiting = run.Raise(priority)) Enqueue(*waiting, priority);
}

void ConverterPool::Enqueue(const Ticket& ticket, int priority) {
  pool_.Post(ticket.order.tenant, priority, [this, ticket] {
    if (const absl::Status status = Guarded([&] { Execute(ticket); }); !status.ok())
      Conclude(ticket, status);
  });
}

void ConverterPool::Execute(const Ticket& ticket) {
  const auto& [order, name, run] = ticket;
  SharedBytes model;
  if (const std::shared_ptr<Run> wanted = run.lock()) {
    if (!wanted->TakeTurn()) return;
    model = wanted->model();
  }
  if (model.size() == 0) return Conclude(ticket, absl::CancelledError());
  // It is taken only now that a thread is free, so the work goes to whichever replica has one.
  std::optional<Lease> lease;
  if (cache_.shared() != nullptr && order.job.cache() == v1::CACHE_POLICY_UNSPECIFIED) {
    lease = claims_.Try(KeyOf(order, name));
    if (!lease) return claims_.WhenFree(KeyOf(order, name), [this, ticket] { Resume(ticket); });
    if (std::optional<core::Conversion> cached = Lookup(cache_, order, name))
      return Conclude(ticket, *std::move(cached));
  }
  absl::StatusOr<core::Conversion> result = RunConverter(ticket, model);
  if (!result.ok()) {
    // A missing program or a full disk is the converter's failure, and no fault of the request.
    result = absl::AbortedError(result.status().message());
  } else if (result->outcome == core::Conversion::kConverted &&
             order.job.cache() != v1::CACHE_POLICY_SKIP) {
    cache_.Put({"conversion", order.tenant, name}, ToRecord(*result));
  }
  Conclude(ticket, std::move(result));
}

absl::StatusOr<core::Conversion> ConverterPool::ConvertAndCheck(const Ticket& ticket,
                                                                const SharedBytes& model) {
  const Converter& converter = *ticket.order.converter;
  const ConverterSettings& settings = ticket.order.settings;
  const auto is_wanted = [&ticket] { return !ticket.run.expired(); };
  NFORGE_ASSIGN_OR_RETURN(
      core::Conversion conversion,
      converter.Convert(model.view(), settings,
                        guard_ != nullptr ? guard_->Confined(converter, limits_) : limits_,
                        is_wanted));
  if (conversion.outcome != core::Conversion::kConverted) return conversion;
  if (guard_ == nullptr) {
    CheckOutput(model.view(), settings, converter.info.version(), conversion);
  } else {
    NFORGE_RETURN_IF_ERROR(guard_->CheckOutput(
        model, settings, converter.info.version(), conversion,
        [&] { return is_wanted() ? absl::OkStatus() : absl::CancelledError(); }));
  }
  if (!conversion.other_version.empty()) NFORGE_RETURN_IF_ERROR(CheckUnchanged(converter, limits_));
  return conversion;
}

absl::StatusOr<core::Conversion> ConverterPool::RunConverter(const Ticket& ticket,
                                                             const SharedBytes& model) {
  const Clock::time_point start = Clock::now();
  absl::StatusOr<core::Conversion> result = Guarded([&] { return ConvertAndCheck(ticket, model); });
  const std::string_view without_result =
      absl::IsCancelled(result.status()) ? "cancelled" : "error";
  const double seconds = Seconds(Clock::now() - start);
  observer_.OnConverterRun(result.ok() ? core::Name(result->outcome) : without_result, seconds);
  observer_.OnUsage(ticket.order.tenant, Usage::kConverterSeconds, seconds);
  return result;
}

void ConverterPool::Conclude(const Ticket& ticket, absl::StatusOr<core::Conversion> result) {
  const std::shared_ptr<Run> wanted = ticket.run.lock();
  {
    const Lock lock(mutex_);
    // If this run was given up, another may have taken its place.
    const auto slot = runs_.find(FlightKey(ticket.order, ticket.name));
    if (slot != runs_.end() && (wanted || slot->second.expired())) runs_.erase(slot);
  }
  if (wanted) wanted->Finish(std::move(result));
}

void ConverterPool::Resume(const Ticket& ticket) {
  if (ticket.run.expired()) {
    Conclude(ticket, absl::CancelledError());
  } else if (std::optional<core::Conversion> cached = Lookup(cache_, ticket.order, ticket.name)) {
    Conclude(ticket, *std::move(cached));
  } else {
    Post(ticket);
  }
}

}  // namespace nforge::host
