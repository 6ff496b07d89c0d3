#include "host/cache/claims.h"

#include <utility>

namespace nforge::host {

std::optional<Lease> Claims::Try(const std::string& key) {
  if (const Lock lock(mutex_); !held_.insert(key).second) return std::nullopt;
  std::optional<Lease> shared = shared_ != nullptr ? shared_->TryLease(key) : Lease();
  if (!shared) {
    const Lock lock(mutex_);
    held_.erase(key);
    return std::nullopt;
  }
  return Lease(this, [this, key, lease = *std::move(shared)](const void*) mutable {
    lease = nullptr;
    {
      const Lock lock(mutex_);
      held_.erase(key);
    }
    Wake(key);
  });
}

void Claims::WhenFree(const std::string& key, std::function<void()> ready) {
  Lock lock(mutex_);
  if (shared_ != nullptr || held_.contains(key)) return waiting_[key].push_back(std::move(ready));
  lock.unlock();
  ready();
}

void Claims::Poll() {
  std::vector<std::string> elsewhere;
  {
    const Lock lock(mutex_);
    for (const auto& [key, waiters] : waiting_) {
      if (!held_.contains(key)) elsewhere.push_back(key);
    }
  }
  for (const std::string& key : elsewhere) {
    if (shared_ == nullptr || !shared_->IsLeased(key)) Wake(key);
  }
}

void Claims::Wake(const std::string& key) {
  Lock lock(mutex_);
  const auto waiters = waiting_.extract(key);
  lock.unlock();
  if (waiters.empty()) return;
  for (const std::function<void()>& ready : waiters.mapped()) ready();
}

}  // namespace nforge::host
