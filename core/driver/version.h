#ifndef NFORGE_CORE_DRIVER_VERSION_H_
#define NFORGE_CORE_DRIVER_VERSION_H_

#include <string>
#include <string_view>

namespace nforge {

inline constexpr std::string_view kVersion = "0.1.0";

// A digest of the compiler's sources.
std::string_view BuildId();

inline std::string FullVersion() { return std::string(kVersion) + "+" + std::string(BuildId()); }

}  // namespace nforge

#endif  // NFORGE_CORE_DRIVER_VERSION_H_
