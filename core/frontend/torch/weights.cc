#include "core/frontend/torch/weights.h"

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "core/base/data_type.h"
#include "core/base/status_macros.h"
#include "core/base/strided_copy.h"
#include "core/base/text.h"
#include "core/frontend/proto/graph_file.h"
#include "core/frontend/torch/values.h"

namespace nforge::core::pt2 {
namespace {

bool FitsIn(const TensorMeta& meta, int64_t elements) {
  if (meta.offset < 0 || meta.offset >= elements) return false;
  int64_t room = elements - 1 - meta.offset;
  for (int axis = 0; axis < Rank(meta.shape); ++axis) {
    if (meta.strides[axis] < 0 || meta.strides[axis] > int64_t{1} << 40) return false;
    room -= NumElements({meta.shape[axis] - 1, meta.strides[axis]});
    if (room < 0) return false;
  }
  return true;
}

// Of each element in its file.
void ForEachOffset(const TensorMeta& meta, absl::FunctionRef<void(int64_t)> visit) {
  Dims index(meta.shape.size());
  int64_t offset = meta.offset;
  for (int64_t left = NumElements(meta.shape); left > 0; --left) {
    visit(offset);
    for (int axis = Rank(index) - 1; axis >= 0; --axis) {
      offset += meta.strides[axis];
      if (++index[axis] < meta.shape[axis]) break;
      offset -= meta.strides[axis] * std::exchange(index[axis], 0);
    }
  }
}

}  // namespace

absl::Status Weights::AddIndex(const std::string& path) {
  if (!archive_.entries().contains(path)) return absl::OkStatus();
  NFORGE_ASSIGN_OR_RETURN(const SharedBytes text, archive_.Read(path, JsonDocument::kPadding));
  JsonDocument& index = indices_.emplace_back(path, text.view());
  for (const auto& [name, json] : index.root()["config"].Fields()) {
    entries_.emplace(name, Entry{path.substr(0, path.rfind('/') + 1), json, &index});
  }
  return index.status();
}

absl::Status Weights::Load(std::string_view name, neutron::v1::Node& node) {
  const auto found = entries_.find(name);
  if (found == entries_.end()) {
    return absl::InvalidArgumentError(
        absl::StrCat("the archive lacks the tensor ", Quoted(name),
                     ". Save the model again with PyTorch 2.9 or later"));
  }
  const auto& [folder, json, index] = found->second;
  if (json["use_pickle"].Bool()) {
    return absl::InvalidArgumentError(
        absl::StrCat(Quoted(name),
                     " is pickled, as tensor subclasses are, and nothing is ever unpickled. "
                     "Quantize with prepare_pt2e and convert_pt2e, which leave plain tensors"));
  }
  const std::string path = absl::StrCat(folder, json["path_name"].Text());
  const absl::StatusOr<TensorMeta> meta = ReadTensorMeta(json["tensor_meta"]);
  NFORGE_RETURN_IF_ERROR(index->status());
  NFORGE_RETURN_IF_ERROR(meta.status());
  WriteType(*meta, *node.add_results());
  neutron::v1::Constant& constant = *node.mutable_constant();
  // The graph's verifier reports a negative size.
  if (std::ranges::any_of(meta->shape, [](int64_t size) { return size <= 0; }))
    return absl::OkStatus();

  const auto [storage, is_new] = storages_.try_emplace(path);
  if (is_new) {
    NFORGE_ASSIGN_OR_RETURN(storage->second, archive_.Read(path));
  }
  const int element_bytes = ByteSize(static_cast<DataType>(meta->type));
  const int64_t bytes = NumElements({NumElements(meta->shape), element_bytes});
  if (!FitsIn(*meta, std::ssize(storage->second) / element_bytes)) {
    return absl::InvalidArgumentError(absl::StrCat("the file ", Quoted(path), " is too small for ",
                                                   Quoted(name),
                                                   ". Save the model again, with real weights"));
  }
  loaded_[path].push_back({*meta, &node});
  if (bytes == std::ssize(storage->second) && meta->strides == ContiguousStrides(meta->shape)) {
    SetData(storages_.extract(storage).mapped(), constant, blobs_);
    return absl::OkStatus();
  }
  NFORGE_RETURN_IF_ERROR(archive_.Spend(bytes, name));
  std::string& data = *constant.mutable_data();
  data.resize(bytes);
  StridedCopy(storage->second.data() + meta->offset * element_bytes, meta->shape, meta->strides,
              element_bytes, data.data());
  return absl::OkStatus();
}

void Weights::MarkOverlaps() {
  for (const auto& [path, tensors] : loaded_) {
    if (tensors.size() < 2) continue;
    // For each element of the file, the last tensor that has it.
    std::vector<int> owners;
    for (int i = 0; i < std::ssize(tensors); ++i) {
      int other = -1;
      ForEachOffset(tensors[i].meta, [&](int64_t offset) {
        if (offset >= std::ssize(owners)) owners.resize(offset + 1, -1);
        if (const int owner = std::exchange(owners[offset], i); owner >= 0 && owner != i) {
          if (std::exchange(other, owner) == owner) return;
          tensors[owner].node->mutable_constant()->set_overlaps(tensors[i].node->name());
        }
      });
      if (other >= 0)
        tensors[i].node->mutable_constant()->set_overlaps(tensors[other].node->name());
    }
  }
}

}  // namespace nforge::core::pt2
