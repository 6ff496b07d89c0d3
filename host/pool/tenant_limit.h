#ifndef NFORGE_HOST_POOL_TENANT_LIMIT_H_
#define NFORGE_HOST_POOL_TENANT_LIMIT_H_

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>

namespace nforge::host {

// How much of something one tenant may have. 0 is no limit.
struct TenantLimit {
  int64_t of_others = 0;
  std::map<std::string, int64_t, std::less<>> by_name;

  int64_t Of(std::string_view tenant) const {
    const auto found = by_name.find(tenant);
    return found == by_name.end() ? of_others : found->second;
  }
};

}  // namespace nforge::host

#endif  // NFORGE_HOST_POOL_TENANT_LIMIT_H_
