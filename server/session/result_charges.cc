#include "server/session/result_charges.h"

#include <utility>

namespace nforge::server {

int64_t ArtifactBytes(std::span<const Artifact> artifacts) {
  size_t bytes = 0;
  for (const Artifact& artifact : artifacts) bytes += artifact.data.size();
  return static_cast<int64_t>(bytes);
}

host::Reservation ResultCharges::Charge(const std::string& tenant,
                                        std::span<const Artifact> artifacts) {
  if (artifacts.empty()) return nullptr;
  const Lock lock(mutex_);
  std::weak_ptr<const void>& shared = charges_[artifacts.front().data.data()];
  host::Reservation charge = shared.lock();
  if (charge.use_count() == 0) shared = charge = bytes_.Force(tenant, ArtifactBytes(artifacts));
  return charge;
}

void ResultCharges::Hold(const std::string& tenant, const CompileResult& result, SharedBytes pin) {
  if (IsFull()) return;
  Held held = {std::move(pin), Charge(tenant, result.artifacts), Clock::now()};
  const Lock lock(mutex_);
  held_.push_back(std::move(held));
}

void ResultCharges::DropOld() {
  const Lock lock(mutex_);
  while (!held_.empty() && Clock::now() - held_.front().since > kHoldFor) held_.pop_front();
  absl::erase_if(charges_, [](const auto& entry) { return entry.second.expired(); });
}

}  // namespace nforge::server
