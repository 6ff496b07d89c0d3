#include "host/process/confinement.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <cstdint>

namespace nforge::host {

bool Confinement::Enter() const {
  if (!ruleset && filter.empty()) return true;
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0) return false;
  constexpr int kLandlockRestrictSelf = 446;  // Linux 5.13; older headers lack the name.
  if (ruleset && syscall(kLandlockRestrictSelf, *ruleset, 0) != 0) return false;
  const sock_fprog program = {static_cast<uint16_t>(filter.size() / sizeof(sock_filter)),
                              reinterpret_cast<sock_filter*>(const_cast<char*>(filter.data()))};
  return filter.empty() || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program, 0, 0) == 0;
}

}  // namespace nforge::host
