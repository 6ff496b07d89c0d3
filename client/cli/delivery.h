#ifndef NFORGE_CLIENT_CLI_DELIVERY_H_
#define NFORGE_CLIENT_CLI_DELIVERY_H_

#include <string>

#include "client/cli/command.h"
#include "host/files/source_files.h"

namespace nforge {

// Where a result goes, and how much is said of it.
struct Delivery {
  std::string out;
  bool report = false;
  bool verbose = false;
  // The result replaces none of these.
  host::SourceFiles sources;

  void AddFlags(CLI::App& command, Console& console);

  // Writes the result into `folder`, and prints its summary unless --json or --quiet is set. With
  // --quiet, the warnings go to standard error.
  Failure Write(const CompileResult& result, std::string_view name, const std::string& folder,
                Console& console) const;
};

// What --json prints of it.
neutron::v1::CommandOutput OutputOf(CompileResult result);

}  // namespace nforge

#endif  // NFORGE_CLIENT_CLI_DELIVERY_H_
