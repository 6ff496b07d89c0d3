#ifndef NFORGE_SERVER_SESSION_UPLOAD_H_
#define NFORGE_SERVER_SESSION_UPLOAD_H_

#include <list>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "core/base/sha256.h"
#include "core/base/shared_bytes.h"
#include "host/files/shareable.h"
#include "host/lock/mutex.h"
#include "host/observer/observer.h"
#include "neutron/v1/compile_service.pb.h"

namespace nforge::server {

inline constexpr uint64_t kMaxChunkBytes = uint64_t{4} << 20;

// A blob on its way in.
class Upload {
 public:
  explicit Upload(const neutron::v1::Blob& blob);

  // INVALID_ARGUMENT for a chunk that is out of place, and for a last one with the wrong digest.
  absl::Status Append(const neutron::v1::BlobChunk& chunk);

  const neutron::v1::Blob& blob() const { return blob_; }
  uint64_t received() const { return received_; }
  bool complete() const { return received_ == blob_.size(); }
  SharedBytes bytes() const { return memory_.bytes.Slice(0, received_); }

 private:
  neutron::v1::Blob blob_;
  host::WritableBytes memory_;
  uint64_t received_ = 0;
  Sha256Hasher hasher_;
};

// Uploads that broke off, kept for a while so that their clients can go on with them.
class ParkedUploads {
 public:
  static constexpr auto kLifetime = std::chrono::minutes(5);

  // Beyond the limit, the tenant that holds the most loses its oldest.
  explicit ParkedUploads(uint64_t max_bytes) : max_bytes_(max_bytes) {}

  void Park(const std::string& tenant, std::unique_ptr<Upload> upload);
  // The tenant's parked upload of that blob, or else a new one.
  std::unique_ptr<Upload> Resume(const std::string& tenant, const neutron::v1::Blob& blob);
  void DropOld();

 private:
  struct Parked {
    std::string tenant;
    std::unique_ptr<Upload> upload;
    Clock::time_point since;
  };

  const uint64_t max_bytes_;
  Mutex mutex_;
  // The oldest first.
  std::list<Parked> parked_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace nforge::server

#endif  // NFORGE_SERVER_SESSION_UPLOAD_H_
