#ifndef NFORGE_CLIENT_LIBRARY_OUTGOING_MODEL_H_
#define NFORGE_CLIENT_LIBRARY_OUTGOING_MODEL_H_

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "core/frontend/model.h"
#include "neutron/v1/compile_service.pb.h"

namespace nforge {

// A model as the blobs that a daemon may ask for: each large constant, and the graph without them.
// The unused weights of an archive are in none.
class OutgoingModel {
 public:
  // It points into `file`.
  static absl::StatusOr<OutgoingModel> From(std::string_view file);

  const neutron::v1::Blob& file() const { return file_; }

  // The daemon may ask for these too.
  void AddBlobs(const std::map<std::string, SharedBytes>& blobs) {
    blobs_.insert(blobs.begin(), blobs.end());
  }

  // Cuts the rest of a blob into chunks, compressed while that pays. False if `write` fails, or if
  // the model has no such blob.
  bool Send(const neutron::v1::MissingBlob& wanted,
            const std::function<bool(const neutron::v1::CompileStreamRequest&)>& write) const;

 private:
  neutron::v1::Blob Add(const SharedBytes& bytes);

  neutron::v1::Blob file_;
  core::Blobs blobs_;
};

}  // namespace nforge

#endif  // NFORGE_CLIENT_LIBRARY_OUTGOING_MODEL_H_
