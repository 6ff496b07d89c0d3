#include "server/workers/quarantine.h"

#include <cmath>

#include "absl/strings/str_cat.h"

namespace nforge::server {

void Quarantine::DropOld() {
  constexpr size_t kMaxEntries = 10'000;
  for (; !order_.empty() &&
         (order_.size() > kMaxEntries || entries_[order_.front()].until <= Clock::now());
       order_.pop_front())
    entries_.erase(order_.front());
}

void Quarantine::Add(std::string key, const absl::Status& error) {
  const Lock lock(mutex_);
  if (entries_.try_emplace(key, error, Clock::now() + duration_).second)
    order_.push_back(std::move(key));
  DropOld();
}

absl::Status Quarantine::Check(const std::string& key) {
  const Lock lock(mutex_);
  DropOld();
  const auto found = entries_.find(key);
  if (found == entries_.end()) return absl::OkStatus();
  observer_.OnRefusal("quarantined");
  const auto& [error, until] = found->second;
  return {error.code(),
          absl::StrCat(error.message(), ". That was a moment ago, so it is not tried again for ",
                       std::ceil(Seconds(until - Clock::now())), " s")};
}

bool Quarantine::empty() {
  const Lock lock(mutex_);
  DropOld();
  return entries_.empty();
}

}  // namespace nforge::server
