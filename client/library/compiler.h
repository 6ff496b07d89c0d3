#ifndef NFORGE_CLIENT_LIBRARY_COMPILER_H_
#define NFORGE_CLIENT_LIBRARY_COMPILER_H_

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/base/sha256.h"
#include "core/base/text.h"
#include "core/driver/result.h"
#include "neutron/v1/compile_service.pb.h"

namespace nforge {

struct CallOptions {
  neutron::v1::JobOptions job;
  // Told in a few words what the call is waiting for. Calls come one at a time, on any thread.
  std::function<void(std::string_view)> on_progress;
  // What a daemon lists the job as, usually the file's name.
  std::string name;
  // The call only fetches the details of one that has failed, so a daemon does not list it again.
  bool explains_failure = false;
  // The bytes of the samples that the options name, by their SHA-256. AttachSamples sets both.
  std::map<std::string, SharedBytes> samples;
};

// `file` is as neutron.v1.Samples describes it, and must not change during the call.
inline void AttachSamples(SharedBytes file, std::string_view name, neutron::v1::Samples& option,
                          CallOptions& call) {
  option.set_name(AsUtf8(name));
  option.mutable_blob()->set_sha256(Sha256(file.view()));
  option.mutable_blob()->set_size(file.size());
  call.samples[option.blob().sha256()] = std::move(file);
}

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
