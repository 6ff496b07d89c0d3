#ifndef NFORGE_CLIENT_CLI_OPTION_FLAGS_H_
#define NFORGE_CLIENT_CLI_OPTION_FLAGS_H_

#include <CLI/CLI.hpp>

#include "neutron/v1/compile_service.pb.h"

namespace nforge {

// The flags that fill in a request.
void AddCompilerFlags(CLI::App& app, neutron::v1::CompileOptions& options);
void AddJobFlags(CLI::App& app, neutron::v1::JobOptions& job);

// --state and --input-shape, which are among the compiler's flags too.
void AddPortFlags(CLI::App& app, neutron::v1::CompileOptions& options);

}  // namespace nforge

#endif  // NFORGE_CLIENT_CLI_OPTION_FLAGS_H_
