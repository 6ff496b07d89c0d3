#ifndef NFORGE_CLIENT_CLI_FORMS_H_
#define NFORGE_CLIENT_CLI_FORMS_H_

#include <filesystem>

#include "client/cli/console.h"
#include "client/library/compiler.h"

namespace nforge {

// `nforge doctor --forms`: converts a tiny model for each form of operator that the compiler emits,
// and writes the programs into `folder`, with what a board must make of their inputs. Without a
// converter it writes the LiteRT models, and fails.
ExitCode CheckForms(Compiler& compiler, const std::string& target,
                    const std::filesystem::path& folder, Console& console);

}  // namespace nforge

#endif  // NFORGE_CLIENT_CLI_FORMS_H_
