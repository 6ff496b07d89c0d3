#ifndef SERVER_SANDBOX_LANDLOCK_H_
#define SERVER_SANDBOX_LANDLOCK_H_

#include <filesystem>
#include <memory>
#include <span>

#include "absl/status/statusor.h"

namespace nforge::server {

// Linux's Landlock. No kept C library wraps its three system calls.

// The version of the kernel's interface, or 0 if it has none.
int LandlockVersion();

// A ruleset that allows these files and folders, and no others. As far as the kernel can, it also
// allows no TCP, and no signal to a process outside. Paths that do not exist are left out.
absl::StatusOr<std::shared_ptr<const int>> CreateRuleset(
    std::span<const std::filesystem::path> readable,
    std::span<const std::filesystem::path> writable);

}  // namespace nforge::server

#endif  // SERVER_SANDBOX_LANDLOCK_H_
