#include "host/pool/fair_pool.h"

#include <algorithm>
#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>
#include <cmath>
#include <tuple>
#include <utility>

#include "host/pool/guarded.h"

namespace nforge::host {

FairPool::FairPool(std::string_view name, int threads, Observer& observer)
    : name_(name),
      observer_(observer),
      threads_(std::make_unique<boost::asio::thread_pool>(threads)) {}

FairPool::~FairPool() { threads_->join(); }

void FairPool::Post(const std::string& tenant, int priority, std::function<void()> task) {
  {
    const Lock lock(mutex_);
    Tenant& owner = tenants_[tenant];
    // Time spent without waiting earns no credit.
    if (owner.waiting.empty()) owner.turns = std::max(owner.turns, turns_);
    owner.waiting.emplace(priority, Task{std::move(task), Clock::now()});
    ++load_.waiting;
  }
  // Which task this runs is decided only when a thread is free.
  boost::asio::post(*threads_, [this] { RunNext(); });
}

FairPool::Load FairPool::load() const {
  const Lock lock(mutex_);
  return load_;
}

void FairPool::RunNext() {
  Lock lock(mutex_);
  const auto cost = [](const Tenant& tenant) {
    return tenant.waiting.empty()
               ? 0
               : std::exp2(-tenant.waiting.begin()->first / static_cast<double>(kMaxPriority));
  };
  const auto chosen = std::ranges::min_element(tenants_, {}, [&cost](const auto& entry) {
    const Tenant& tenant = entry.second;
    return std::tuple(
        tenant.waiting.empty(), tenant.running, tenant.turns, cost(tenant),
        tenant.waiting.empty() ? Clock::time_point() : tenant.waiting.begin()->second.posted);
  });
  Tenant& tenant = chosen->second;
  // One that keeps leaving and coming back pays for its turns too.
  const double price = cost(tenant);
  tenant.turns += price;
  turns_ = std::max(turns_, tenant.turns - price / 2);
  Task task = std::move(tenant.waiting.extract(tenant.waiting.begin()).mapped());
  ++tenant.running;
  ++load_.running;
  --load_.waiting;
  lock.unlock();

  const absl::Status status = Guarded([&] {
    observer_.OnQueueWait(name_, Seconds(Clock::now() - task.posted));
    std::exchange(task.run, nullptr)();
  });
  if (!status.ok()) observer_.OnTaskError(name_, status);
  lock.lock();
  --load_.running;
  if (--tenant.running == 0 && tenant.waiting.empty()) tenants_.erase(chosen);
}

}  // namespace nforge::host
