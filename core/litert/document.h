#ifndef NFORGE_CORE_LITERT_DOCUMENT_H_
#define NFORGE_CORE_LITERT_DOCUMENT_H_

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "core/base/data_type.h"
#include "core/base/shape.h"
#include "core/base/shared_bytes.h"
#include "core/litert/litert_generated.h"

namespace nforge::core::litert {

// All of a .tflite file, in a form that can be edited and written again. Every index is valid.
struct Document {
  struct Tensor {
    std::string name;
    TensorType type = TensorType::FLOAT32;
    Shape shape;
    // Equally long, and empty if it is not quantized.
    std::vector<float> scales;
    std::vector<int64_t> zero_points;
    int channel_axis = 0;
    // Empty unless it is a constant.
    SharedBytes data;
    // The state of an LSTM or SVDF, which that operator updates in place.
    bool is_variable = false;
    // The shape, with -1 for what may be resized. Empty if nothing may.
    Shape open_shape;

    bool HasQuantizationOf(const Tensor& other) const {
      return scales == other.scales && zero_points == other.zero_points;
    }
  };

  // A table of options, as a flatbuffer of its own. One that is not read can be copied all the
  // same.
  struct OptionsTable {
    Options type = Options::NONE;
    std::string bytes;

    // `create` is one of the schema's Create functions.
    template <typename Create, typename... Fields>
    static OptionsTable Make(Options type, Create create, Fields... fields) {
      flatbuffers::FlatBufferBuilder builder(128);
      builder.Finish(create(builder, fields...));
      return {type, {reinterpret_cast<const char*>(builder.GetBufferPointer()), builder.GetSize()}};
    }

    // All defaults, if it has another type.
    template <typename Table>
    const Table& As(Options wanted) const {
      static const OptionsTable kEmpty = Make(Options::NONE, CreateDefaultOptions);
      return *flatbuffers::GetRoot<Table>((type == wanted ? bytes : kEmpty.bytes).data());
    }
  };

  struct Operator {
    Builtin code = Builtin::CUSTOM;
    // An input that is left out is -1.
    std::vector<int> inputs;
    std::vector<int> outputs;
    OptionsTable options;
    int version = 1;
    std::string custom_code;
    std::string_view custom_options;
    std::vector<int> intermediates;

    // "CONV_2D", or the code of a custom operator.
    std::string name() const;
  };

  struct Subgraph {
    std::string name;
    std::vector<Tensor> tensors;
    std::vector<Operator> operators;
    std::vector<int> inputs;
    std::vector<int> outputs;
  };

  struct Signature {
    using Ports = std::vector<std::pair<std::string, int>>;

    std::string key;
    int subgraph = 0;
    Ports inputs;
    Ports outputs;
  };

  // There is at least one.
  std::vector<Subgraph> subgraphs;
  std::vector<Signature> signatures;
  std::vector<std::pair<std::string, SharedBytes>> metadata;
  std::string description;
  // A zip archive of labels and the like may follow the flatbuffer. It holds positions in the file,
  // so this is where it began.
  SharedBytes attachments;
  size_t attachments_offset = 0;
  // What the file has that a Document cannot hold, if anything: "sparse tensors".
  std::string_view lost;
};

// INVALID_ARGUMENT if the file is damaged. The result points into it.
absl::StatusOr<Document> ReadDocument(const SharedBytes& file);

// kUnspecified for a type that no graph has.
DataType DataTypeOf(TensorType type);
TensorType TensorTypeOf(DataType type);

}  // namespace nforge::core::litert

#endif  // NFORGE_CORE_LITERT_DOCUMENT_H_
