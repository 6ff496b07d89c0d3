#include "server/session/upload.h"

#include <zstd.h>

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"

namespace nforge::server {
namespace {

constexpr size_t kMaxParked = 256;

}  // namespace

Upload::Upload(const neutron::v1::Blob& blob)
    : blob_(blob), memory_(host::AllocateShareable(blob.size())) {}

absl::Status Upload::Append(const neutron::v1::BlobChunk& chunk) {
  const auto refuse = [this](std::string_view fault) {
    received_ = 0;  // Nothing of it is worth parking.
    return absl::InvalidArgumentError(
        absl::StrCat("blob ", absl::BytesToHexString(blob_.sha256()), ": ", fault));
  };
  if (chunk.offset() != received_)
    return refuse(absl::StrCat("a chunk starts at ", chunk.offset(), " instead of ", received_));
  const uint64_t room = std::min(blob_.size() - received_, kMaxChunkBytes);
  const std::string& data = chunk.data();
  char* end = memory_.data + received_;
  const size_t size =
      chunk.zstd() ? ZSTD_decompress(end, room, data.data(), data.size()) : data.size();
  if (chunk.zstd() && ZSTD_isError(size) != 0)
    return refuse("a chunk is no zstd frame, or unpacks to too much");
  if (size == 0 || size > room)
    return refuse("a chunk is empty, over 4 MiB, or goes past the blob's end");
  if (!chunk.zstd()) std::ranges::copy(data, end);
  hasher_.Add({end, size});
  received_ += size;
  if (complete() && hasher_.Finish() != blob_.sha256())
    return refuse("its bytes have another SHA-256");
  return absl::OkStatus();
}

void ParkedUploads::Park(const std::string& tenant, std::unique_ptr<Upload> upload) {
  if (upload->received() == 0 || upload->received() > max_bytes_) return;
  {
    const Lock lock(mutex_);
    parked_.push_back({tenant, std::move(upload), Clock::now()});
  }
  DropOld();
}

std::unique_ptr<Upload> ParkedUploads::Resume(const std::string& tenant,
                                              const neutron::v1::Blob& blob) {
  const Lock lock(mutex_);
  const auto found = std::ranges::find_if(parked_, [&](const Parked& parked) {
    return parked.upload->blob().sha256() == blob.sha256() &&
           parked.upload->blob().size() == blob.size() && parked.tenant == tenant;
  });
  if (found == parked_.end()) return std::make_unique<Upload>(blob);
  std::unique_ptr<Upload> upload = std::move(found->upload);
  parked_.erase(found);
  return upload;
}

void ParkedUploads::DropOld() {
  const Lock lock(mutex_);
  std::erase_if(parked_,
                [](const Parked& parked) { return Clock::now() - parked.since > kLifetime; });
  while (true) {
    absl::flat_hash_map<std::string_view, uint64_t> held;
    uint64_t total = 0;
    for (const Parked& parked : parked_) {
      held[parked.tenant] += parked.upload->received();
      total += parked.upload->received();
    }
    if (total <= max_bytes_ && parked_.size() <= kMaxParked) return;
    parked_.erase(std::ranges::max_element(
        parked_, {}, [&held](const Parked& parked) { return held[parked.tenant]; }));
  }
}

}  // namespace nforge::server
