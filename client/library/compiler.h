#ifndef NFORGE_CLIENT_LIBRARY_COMPILER_H_
#define NFORGE_CLIENT_LIBRARY_COMPILER_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "core/result.h"
#include "neutron/v1/options.pb.h"

namespace nforge {

// A compiler in this process (MakeLocalCompiler) or behind a daemon (MakeRemoteCompiler). Both give
// the same bytes, and may be called from several threads.
class Compiler {
 public:
  virtual ~Compiler() = default;

  // `file` holds a .pt2 archive, or a neutron.v1.Graph in binary, text or JSON form. The status
  // codes are those of neutron.v1.CompileService, and UNAVAILABLE if the daemon cannot be reached.
  virtual absl::StatusOr<CompileResult> Compile(std::string_view file,
                                                const neutron::v1::CompileOptions& options) = 0;
};

}  // namespace nforge

#endif  // NFORGE_CLIENT_LIBRARY_COMPILER_H_
