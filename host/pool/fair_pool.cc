#include "host/pool/fair_pool.h"

#include <algorithm>
#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>
#include <cmath>
#include <tuple>
#include <utility>

#include "host/pool/guarded.h"

namespace nforge::host {

FairPool::FairPool(std::string_view name, Size size, Observer& observer)
    : name_(name),
      size_(std::move(size)),
      observer_(observer),
      threads_(std::make_unique<boost::asio::thread_pool>(size_.threads + size_.spare_threads)) {}

FairPool::~FairPool() { threads_->join(); }

void FairPool::Post(const std::string& tenant, int priority, std::function<void()> task,
                    Length length) {
  const Lock lock(mutex_);
  Tenant& owner = tenants_[tenant];
  owner.limit = size_.tasks_of_tenant.Of(tenant);
  // Time spent without waiting earns no credit.
  if (!owner.is_waiting()) owner.turns = std::max(owner.turns, turns_);
  owner.waiting[length].emplace(priority, Task{std::move(task), Clock::now()});
  ++load_.waiting;
  while (StartNext()) continue;
}

FairPool::Load FairPool::load() const {
  const Lock lock(mutex_);
  return load_;
}

std::optional<FairPool::Length> FairPool::NextOf(const Tenant& tenant,
                                                 bool has_room_for_long) const {
  if (tenant.limit > 0 && tenant.all_running() >= tenant.limit) return std::nullopt;
  const bool short_may =
                 !tenant.waiting[kShort].empty() && (!is_full() || tenant.running[kShort] == 0),
             long_may = !tenant.waiting[kLong].empty() &&
                        (!is_full() || (has_room_for_long && tenant.all_running() == 0));
  if (!short_may && !long_may) return std::nullopt;
  if (short_may != long_may) return short_may ? kShort : kLong;
  const auto rank = [&tenant](Length length) {
    const auto& [priority, task] = *tenant.waiting[length].begin();
    return std::pair(-priority, task.posted);
  };
  return rank(kShort) < rank(kLong) ? kShort : kLong;
}

bool FairPool::StartNext() {
  if (load_.waiting == 0 || (is_full() && spares_running_ == size_.spare_threads)) return false;
  const bool has_room_for_long = spares_running_ + 1 < size_.spare_threads &&
                                 std::ranges::any_of(tenants_, [](const auto& entry) {
                                   return entry.second.running[kLong] > 1;
                                 });
  auto chosen = tenants_.end();
  Length length = kShort;
  std::tuple<int, double, double, Clock::time_point> best;
  for (auto entry = tenants_.begin(); entry != tenants_.end(); ++entry) {
    const Tenant& tenant = entry->second;
    const std::optional<Length> next = NextOf(tenant, has_room_for_long);
    if (!next) continue;
    const auto& [priority, task] = *tenant.waiting[*next].begin();
    // Or a tenant's short tasks would keep its long ones from ever having a turn.
    const std::tuple rank(tenant.all_running() - (is_full() ? 0 : tenant.on_spares), tenant.turns,
                          std::exp2(-priority / static_cast<double>(kMaxPriority)), task.posted);
    if (chosen == tenants_.end() || rank < best)
      std::tie(chosen, length, best) = std::tie(entry, *next, rank);
  }
  if (chosen == tenants_.end()) return false;

  Tenant& tenant = chosen->second;
  Queue& queue = tenant.waiting[length];
  // One that keeps leaving and coming back pays for its turns too.
  const double price = std::get<2>(best);
  tenant.turns += price;
  turns_ = std::max(turns_, tenant.turns - price / 2);
  const bool is_spare = is_full();
  boost::asio::post(*threads_,
                    [this, task = std::move(queue.extract(queue.begin()).mapped()), chosen, length,
                     is_spare]() mutable { Run(task, chosen, length, is_spare); });
  ++tenant.running[length];
  spares_running_ += is_spare ? 1 : 0;
  tenant.on_spares += is_spare ? 1 : 0;
  ++load_.running;
  --load_.waiting;
  return true;
}

void FairPool::Run(Task& task, Tenants::iterator owner, Length length, bool is_spare) {
  const absl::Status status = Guarded([&] {
    observer_.OnQueueWait(name_, Seconds(Clock::now() - task.posted));
    std::exchange(task.run, nullptr)();
  });
  if (!status.ok()) observer_.OnTaskError(name_, status);
  const Lock lock(mutex_);
  --load_.running;
  spares_running_ -= is_spare ? 1 : 0;
  Tenant& tenant = owner->second;
  --tenant.running[length];
  tenant.on_spares -= is_spare ? 1 : 0;
  if (tenant.all_running() == 0 && !tenant.is_waiting()) tenants_.erase(owner);
  while (StartNext()) continue;
}

}  // namespace nforge::host
