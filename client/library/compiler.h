#ifndef NFORGE_CLIENT_LIBRARY_COMPILER_H_
#define NFORGE_CLIENT_LIBRARY_COMPILER_H_

#include <functional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/driver/result.h"
#include "neutron/v1/compile_service.pb.h"

namespace nforge {

struct CallOptions {
  neutron::v1::JobOptions job;
  // Told in a few words what the call is waiting for, on the calling thread.
  std::function<void(std::string_view)> on_progress;
  // What a daemon lists the job as, usually the file's name.
  std::string name;
  // The call only fetches the details of one that has failed, so a daemon does not list it again.
  bool explains_failure = false;
};

// A compiler in this process (MakeLocalCompiler) or behind a daemon (MakeRemoteCompiler). Both give
// the same bytes, and may be called from several threads.
class Compiler {
 public:
  virtual ~Compiler() = default;

  // `file` holds a .pt2 archive, a .tflite or ONNX model, or a neutron.v1.Graph in binary, text or
  // JSON form. The status codes are those of docs/api.md.
  virtual absl::StatusOr<CompileResult> Compile(std::string_view file,
                                                const neutron::v1::CompileOptions& options,
                                                const CallOptions& call) = 0;

  virtual absl::StatusOr<neutron::v1::GetCapabilitiesResponse> GetCapabilities() = 0;
};

}  // namespace nforge

#endif  // NFORGE_CLIENT_LIBRARY_COMPILER_H_
