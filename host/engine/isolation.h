#ifndef NFORGE_HOST_ENGINE_ISOLATION_H_
#define NFORGE_HOST_ENGINE_ISOLATION_H_

#include "core/driver/compiler.h"
#include "host/converter/converter.h"
#include "neutron/v1/compile_service.pb.h"

namespace nforge::host {

// A model that this process has not read.
struct ModelFile {
  SharedBytes bytes;
  core::FileForm form = core::FileForm::kAny;
  // No other has the same.
  uint64_t id = 0;
  // In hexadecimal, if it has been checked already.
  std::string sha256;
};

// A request that has been checked, and has its converter and its key.
struct Request {
  std::string tenant;
  // With an Isolation, it has only the blobs, and the rest is in `file`.
  core::Model model;
  ModelFile file;
  neutron::v1::CompileOptions options;
  neutron::v1::JobOptions job;
  const Converter* converter = nullptr;
  neutron::v1::CacheKey key;
  // What its calibration makes of the model, once that is known.
  SharedBytes quantized;
};

// How a daemon keeps a client's model out of its own process.
class Isolation : public ConverterGuard {
 public:
  // The compile's next step, given the conversions of each step so far. It sets the request's
  // `quantized` if it has made that, even if it then fails. The hooks' clock and dump are unused.
  virtual absl::StatusOr<core::Compilation::Step> Advance(
      Request& request, std::span<const std::vector<core::Conversion>> rounds,
      const core::PassHooks& hooks) = 0;
};

}  // namespace nforge::host

#endif  // NFORGE_HOST_ENGINE_ISOLATION_H_
