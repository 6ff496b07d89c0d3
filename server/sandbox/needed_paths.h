#ifndef SERVER_SANDBOX_NEEDED_PATHS_H_
#define SERVER_SANDBOX_NEEDED_PATHS_H_

#include <filesystem>
#include <span>
#include <vector>

#include "host/converter/converter.h"

namespace nforge::server {

using Paths = std::vector<std::filesystem::path>;

// What a converter must read in order to run: the system's programs and libraries, its own
// installation, and that of any interpreter which its script names.
Paths PathsNeededBy(const host::Converter& converter);

// The same files, but for the secrets. Landlock can only allow, so a folder that holds a secret is
// replaced by its other entries. Other runs' working folders count as secrets too.
Paths Without(const Paths& secrets, const Paths& paths);

}  // namespace nforge::server

#endif  // SERVER_SANDBOX_NEEDED_PATHS_H_
