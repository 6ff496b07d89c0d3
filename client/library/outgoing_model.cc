#include "client/library/outgoing_model.h"

#include <zstd.h>

#include <utility>

#include "core/base/sha256.h"
#include "core/base/status_macros.h"
#include "core/frontend/model.h"
#include "core/frontend/proto/graph_file.h"
#include "core/frontend/proto/import_graph.h"

namespace nforge {
namespace {

namespace v1 = neutron::v1;

constexpr size_t kChunkBytes = size_t{1} << 20;

// False unless it saves a tenth.
bool Compress(std::string_view bytes, std::string& out) {
  out.resize(bytes.size() - bytes.size() / 10);
  const size_t size =
      ZSTD_compress(out.data(), out.size(), bytes.data(), bytes.size(), /*compressionLevel=*/1);
  if (ZSTD_isError(size) != 0) return false;
  out.resize(size);
  return true;
}

}  // namespace

absl::StatusOr<OutgoingModel> OutgoingModel::From(std::string_view file) {
  OutgoingModel model;
  if (core::StaysFile(file)) {
    model.file_ = model.Add(SharedBytes::Borrow(file));
    return model;
  }
  core::Blobs weights;
  NFORGE_ASSIGN_OR_RETURN(const std::shared_ptr<v1::Graph> graph,
                          core::ParseGraphFile(file, weights));
  NFORGE_RETURN_IF_ERROR(core::CheckGraphSize(*graph).status());
  for (v1::Node& node : *graph->mutable_nodes()) {
    if (node.constant().data().size() < core::kLeastBlobBytes) continue;
    v1::Constant& constant = *node.mutable_constant();
    const SharedBytes data(std::move(*constant.mutable_data()));
    constant.clear_data();
    core::SetData(data, constant, &weights);
  }
  model.blobs_.insert(weights.begin(), weights.end());
  model.file_ = model.Add(SharedBytes(graph->SerializeAsString()));
  return model;
}

v1::Blob OutgoingModel::Add(const SharedBytes& bytes) {
  v1::Blob blob;
  blob.set_sha256(Sha256(bytes.view()));
  blob.set_size(bytes.size());
  blobs_.emplace(blob.sha256(), bytes);
  return blob;
}

bool OutgoingModel::Send(const v1::MissingBlob& wanted,
                         const std::function<bool(const v1::CompileStreamRequest&)>& write) const {
  const auto found = blobs_.find(wanted.sha256());
  if (found == blobs_.end() || wanted.offset() >= found->second.size()) return false;
  v1::CompileStreamRequest request;
  v1::BlobChunk& chunk = *request.mutable_chunk();
  chunk.set_sha256(wanted.sha256());
  chunk.set_zstd(true);
  for (size_t offset = wanted.offset(); offset < found->second.size(); offset += kChunkBytes) {
    const std::string_view bytes = found->second.view().substr(offset, kChunkBytes);
    chunk.set_offset(offset);
    // The rest of a tensor is like its start.
    chunk.set_zstd(chunk.zstd() && Compress(bytes, *chunk.mutable_data()));
    if (!chunk.zstd()) chunk.set_data(bytes);
    if (!write(request)) return false;
  }
  return true;
}

}  // namespace nforge
