#ifndef NFORGE_CORE_FRONTEND_MODEL_H_
#define NFORGE_CORE_FRONTEND_MODEL_H_

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/base/shared_bytes.h"
#include "core/graph/blobs.h"
#include "core/graph/read_cost.h"
#include "neutron/v1/graph.pb.h"

namespace neutron::v1 {
class QuantizedModel;
}  // namespace neutron::v1

namespace nforge::core {

// What is compiled: a graph with the blobs that its constants name, or else a .tflite or ONNX file,
// whose translation depends on the options.
struct Model {
  std::shared_ptr<const neutron::v1::Graph> graph;
  Blobs blobs;
  SharedBytes file;
  // What the options' calibration makes of it. Null until that is known.
  std::shared_ptr<const neutron::v1::QuantizedModel> quantized;
};

// Its constants' bytes, each blob once, and a little for each node.
int64_t SizeOf(const Model& model);

inline bool IsLiteRt(std::string_view file) {
  return file.size() >= 8 && file.substr(4, 4) == "TFL3";
}

// A graph's first field is never a number, and an ONNX model's is its small IR version.
inline bool IsOnnx(std::string_view file) {
  return file.size() > 2 && file[0] == '\x08' && file[1] > 0 && file[1] < 32 && !IsLiteRt(file);
}

// Whether a Model holds it as its `file`.
inline bool StaysFile(std::string_view file) { return IsLiteRt(file) || IsOnnx(file); }

enum class FileForm : uint8_t {
  // Told apart by content.
  kAny,
  kBinaryGraph,
};

absl::StatusOr<Model> ReadModel(const SharedBytes& file);
absl::StatusOr<Model> ReadModel(const SharedBytes& file, FileForm form, ReadCost& cost);
// Translates a file of any format but .tflite and ONNX. A large one's weights go into `blobs`,
// which borrow from it.
absl::StatusOr<std::shared_ptr<neutron::v1::Graph>> ParseGraphFile(std::string_view bytes,
                                                                   Blobs& blobs);
// Whether reading it is only parsing a binary message, or less.
bool IsPlainToRead(std::string_view file);

}  // namespace nforge::core

#endif  // NFORGE_CORE_FRONTEND_MODEL_H_
