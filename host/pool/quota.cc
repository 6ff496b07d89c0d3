#include "host/pool/quota.h"

#include <algorithm>

#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"

namespace nforge::host {
namespace {

constexpr std::string_view kRetryMark = "nforge/retry";
constexpr std::chrono::milliseconds kRetryDelay(1000);

}  // namespace

absl::StatusOr<Reservation> Quota::Reserve(const std::string& tenant, int64_t amount,
                                           int64_t beside) {
  if (amount + beside > limit_) {
    observer_.OnRefusal("too_large");
    return absl::ResourceExhaustedError(absl::StrCat(
        "the request needs ", amount + beside, " ", what_, ", and the server's limit is ", limit_));
  }
  {
    const Lock lock(usage_->mutex);
    const auto own = usage_->by_tenant.find(tenant);
    const int64_t held = own == usage_->by_tenant.end() ? 0 : own->second;
    const bool is_small = held + amount <= std::max<int64_t>(limit_ / 16, 1);
    if (usage_->total + amount <= limit_ + (is_small ? limit_ / 8 + 1 : 0))
      return Take(tenant, amount);
  }
  observer_.OnRefusal(reason_);
  absl::Status refusal = absl::ResourceExhaustedError(
      absl::StrCat("the server has too many ", what_, "; try again later"));
  refusal.SetPayload(kRetryMark, absl::Cord());
  return refusal;
}

Reservation Quota::Force(const std::string& tenant, int64_t amount) {
  const Lock lock(usage_->mutex);
  return Take(tenant, amount);
}

Reservation Quota::Take(const std::string& tenant, int64_t amount) {
  if (amount == 0) return nullptr;
  usage_->total += amount;
  usage_->by_tenant[tenant] += amount;
  return {nullptr, [usage = usage_, tenant, amount](const void*) {
            const Lock lock(usage->mutex);
            usage->total -= amount;
            usage->by_tenant[tenant] -= amount;
            if (usage->by_tenant[tenant] == 0) usage->by_tenant.erase(tenant);
          }};
}

int64_t Quota::used() const {
  const Lock lock(usage_->mutex);
  return usage_->total;
}

std::optional<std::chrono::milliseconds> RetryDelay(const absl::Status& status) {
  return status.GetPayload(kRetryMark) ? std::optional(kRetryDelay) : std::nullopt;
}

}  // namespace nforge::host
