#include "core/base/permutation.h"
#include "core/base/strided_copy.h"
#include "core/evaluate/kernels/kernel.h"
#include "core/evaluate/kernels/loops.h"
#include "core/litert/shapes.h"

namespace nforge::core::evaluate {
namespace {

using enum Builtin;

// The result is the input, from the element `first` on, seen with this shape and these strides.
Kernel Viewing(const Preparation& op, Shape shape, Dims strides, int64_t first = 0) {
  return [shape = std::move(shape), strides = std::move(strides), first,
          bytes = BytesOf(op.type())](const Operands& at) {
    StridedCopy(at.in(0) + first * bytes, shape, strides, bytes, at.out());
  };
}

// Views the input in `shape`, and transposes that.
Kernel Shuffling(const Preparation& op, const Shape& shape, const Permutation& order) {
  return Viewing(op, Permute(shape, order), Permute(ContiguousStrides(shape), order));
}

Kernel PrepareSlice(const Preparation& op, const litert::SlicePlan& slice) {
  Dims strides = ContiguousStrides(op.shape(0));
  int64_t first = 0;
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    first += slice.starts[axis] * strides[axis];
    strides[axis] *= slice.steps[axis];
  }
  return Viewing(op, slice.counts, strides, first);
}

Kernel PrepareReverse(const Preparation& op) {
  const Shape& in = op.shape(0);
  litert::SlicePlan slice = {Dims(in.size()), in, Dims(in.size(), 1)};
  for (const int64_t given : op.Ints(1)) {
    const int axis = RequireAxis(given, Rank(in));
    slice.starts[axis] = in[axis] - 1;
    slice.steps[axis] = -1;
  }
  return PrepareSlice(op, slice);
}

// TILE and BROADCAST_TO.
Kernel PrepareRepetition(const Preparation& op) {
  const Shape &out = op.output().shape, in = PadToRank(op.shape(0), Rank(out));
  Shape shape;
  Dims strides;
  for (int axis = 0; axis < Rank(out); ++axis) {
    shape.insert(shape.end(), {out[axis] / in[axis], in[axis]});
    strides.insert(strides.end(), {0, Product(in, axis + 1, Rank(in))});
  }
  return Viewing(op, shape, strides);
}

// The parts are either the operator's inputs or its outputs.
Kernel PrepareParts(const Preparation& op, bool joins) {
  const int whole = op.code() == SPLIT ? 1 : 0;
  const Document::Tensor& all = joins ? op.output() : op.input(whole);
  const int64_t rows = Product(all.shape, 0, litert::AxisOf(op));
  Dims sizes;
  for (int i = 0; i < (joins ? op.input_count() : op.output_count()); ++i) {
    const Document::Tensor& part = joins ? op.input(i) : op.output(i);
    Require(part.type == all.type, "its tensors differ in type");
    // LiteRT rescales these, and TFLite Micro has no kernel for them.
    if (part.type == TensorType::UINT8 && !part.HasQuantizationOf(all)) return nullptr;
    sizes.push_back(BytesOf(part) / rows);
  }
  return [=](const Operands& at) {
    for (int64_t row = 0, done = 0; row < rows; ++row) {
      for (int i = 0; i < Rank(sizes); done += sizes[i++])
        std::copy_n(joins ? at.in(i) + row * sizes[i] : at.in(whole) + done, sizes[i],
                    joins ? at.out() + done : at.out(i) + row * sizes[i]);
    }
  };
}

int64_t ZeroOf(const Document::Tensor& tensor) {
  return tensor.zero_points.empty() || tensor.type == TensorType::FLOAT32 ? 0
                                                                          : tensor.zero_points[0];
}

Kernel PreparePad(const Preparation& op) {
  Require(!op.Has(2) || (op.type(2) == op.type() && NumElements(op.shape(2)) == 1),
          "its value is not one number of its type");
  const Dims amounts = op.Ints(1);
  Dims before;
  for (size_t i = 0; i < amounts.size(); i += 2) before.push_back(amounts[i]);
  return ForType(op.type(), [&]<typename T>(T) -> Kernel {
    return [=, in = op.shape(0), out = op.output().shape, has_value = op.Has(2),
            zero = static_cast<T>(ZeroOf(op.output()))](const Operands& at) {
      PadInto(at.in<T>(0), in, before, out, has_value ? *at.in<T>(2) : zero, at.out<T>(),
              kPlainCopy);
    };
  });
}

// Each run of `length` elements of the result starts at its entry of `sources`, or for -1 is zeros.
Kernel Picking(const Preparation& op, std::vector<int64_t> sources, int64_t length) {
  return ForType(op.type(), [&]<typename T>(T) -> Kernel {
    return [sources = std::move(sources), length,
            zero = static_cast<T>(ZeroOf(op.output()))](const Operands& at) {
      T* out = at.out<T>();
      for (const int64_t source : sources)
        out = source < 0 ? std::fill_n(out, length, zero)
                         : std::copy_n(at.in<T>(0) + source, length, out);
    };
  });
}

Kernel PrepareMirrorPad(const Preparation& op) {
  const Shape &in = op.shape(0), &out = op.output().shape;
  const Dims amounts = op.Ints(1);
  const int64_t skipped =
      op.options<litert::MirrorPadOptions>(Options::MirrorPad).symmetric() ? 0 : 1;
  int padded = Rank(in);
  while (padded > 0 && in[padded - 1] == out[padded - 1]) --padded;
  std::vector<int64_t> sources = {0};
  for (int axis = 0; axis < padded; ++axis) {
    const int64_t before = amounts[size_t{2} * axis], stride = Product(in, axis + 1, Rank(in));
    Require(std::max(before, out[axis] - in[axis] - before) <= in[axis] - skipped,
            "it pads by more than its tensor holds");
    for (const int64_t outer : std::exchange(sources, {})) {
      for (int64_t i = -before; i < out[axis] - before; ++i)
        sources.push_back(outer +
                          stride * (i < 0 ? skipped - 1 - i
                                          : (i < in[axis] ? i : 2 * in[axis] - 1 - skipped - i)));
    }
  }
  return Picking(op, std::move(sources), Product(in, padded, Rank(in)));
}

Kernel PrepareBatchAndSpace(const Preparation& op) {
  const bool to_batch = op.code() == SPACE_TO_BATCH_ND;
  Shape space = to_batch ? op.shape(0) : op.output().shape,
        batch = to_batch ? op.output().shape : op.shape(0);
  Dims block = op.Ints(1), edges = op.Ints(2);
  if (Rank(space) == 3) {
    space.insert(space.begin() + 2, 1);
    batch.insert(batch.begin() + 2, 1);
    block.push_back(1);
    edges.resize(4);
  }
  const int64_t channels = space[3];
  std::vector<int64_t> sources(op.results() / channels, -1);
  for (int64_t pixel = 0; pixel < batch[0] * batch[1] * batch[2]; ++pixel) {
    const int64_t item = pixel / (batch[1] * batch[2]), phase = item / space[0];
    const int64_t y = pixel / batch[2] % batch[1] * block[0] + phase / block[1] - edges[0],
                  x = pixel % batch[2] * block[1] + phase % block[1] - edges[2];
    if (y < 0 || y >= space[1] || x < 0 || x >= space[2]) continue;
    const int64_t in_space = (item % space[0] * space[1] + y) * space[2] + x;
    sources[to_batch ? pixel : in_space] = (to_batch ? in_space : pixel) * channels;
  }
  return Picking(op, std::move(sources), channels);
}

// The table is [batch, outer, axes..., run], and each index has one number for each of `axes`.
Kernel Gathering(const Preparation& op, int table, int indices, int64_t batch, int first_axis,
                 int axes) {
  const Shape& in = op.shape(table);
  const bool is_wide = op.type(indices) == TensorType::INT64;
  Require(is_wide || op.type(indices) == TensorType::INT32, "its indices are no integers");
  if (op.type(table) != op.output().type) return nullptr;
  return [=, run = Product(in, first_axis + axes, Rank(in)) * BytesOf(op.type(table)),
          rows = Product(in, 0, first_axis),
          count = NumElements(op.shape(indices)) / axes / batch](const Operands& at) {
    for (int64_t place = 0; place < rows * count; ++place) {
      int64_t source = place / count;
      const int64_t first = (source / (rows / batch) * count + place % count) * axes;
      for (int i = 0; i < axes; ++i) {
        const int64_t index =
            is_wide ? at.in<int64_t>(indices)[first + i] : at.in<int32_t>(indices)[first + i];
        Require(index >= 0 && index < in[first_axis + i], "the index ", index,
                " is outside an axis of ", in[first_axis + i]);
        source = source * in[first_axis + i] + index;
      }
      std::copy_n(at.in(table) + source * run, run, at.out() + place * run);
    }
  };
}

Kernel PrepareFill(const Preparation& op) {
  const bool has_value = op.code() == FILL;
  Require(!has_value || (op.type(1) == op.output().type && NumElements(op.shape(1)) == 1),
          "its value is not one number of its type");
  return ForType(op.output().type, [&]<typename T>(T) -> Kernel {
    return [has_value, count = op.results()](const Operands& at) {
      std::fill_n(at.out<T>(), count, has_value ? *at.in<T>(1) : 0);
    };
  });
}

// Those whose first input has the elements.
Kernel PrepareRearranging(const Preparation& op) {
  const Shape& in = op.shape(0);
  const Shape& out = op.output().shape;
  switch (op.code()) {
    case RESHAPE:
    case SQUEEZE:
    case EXPAND_DIMS:
      return Viewing(op, {op.results()}, {1});
    case SLICE:
    case STRIDED_SLICE:
      return PrepareSlice(op, litert::SlicePlan::Of(op));
    case REVERSE_V2:
      return PrepareReverse(op);
    case TILE:
    case BROADCAST_TO:
      return PrepareRepetition(op);
    case PAD:
    case PADV2:
      return PreparePad(op);
    case MIRROR_PAD:
      return PrepareMirrorPad(op);
    case SPACE_TO_BATCH_ND:
    case BATCH_TO_SPACE_ND:
      return PrepareBatchAndSpace(op);
    case DEPTH_TO_SPACE:
      return Shuffling(op, {in[0] * in[1], in[2], out[1] / in[1], in[3] / (out[1] / in[1])},
                       {0, 2, 1, 3});
    case SPACE_TO_DEPTH:
      return Shuffling(op, {in[0] * out[1], in[1] / out[1], out[2], out[3] / (in[1] / out[1])},
                       {0, 2, 1, 3});
    case TRANSPOSE: {
      Permutation order = op.Ints(1);
      for (int64_t& axis : order) axis = RequireAxis(axis, Rank(in));
      return Shuffling(op, in, order);
    }
    default:
      return nullptr;
  }
}

}  // namespace

Kernel PrepareMovement(Preparation& op) {
  switch (op.code()) {
    case CONCATENATION:
    case PACK:
      return PrepareParts(op, /*joins=*/true);
    case SPLIT:
    case SPLIT_V:
    case UNPACK:
      return PrepareParts(op, /*joins=*/false);
    case FILL:
    case ZEROS_LIKE:
      return PrepareFill(op);
    case EMBEDDING_LOOKUP:
      return Gathering(op, 1, 0, 1, 0, 1);
    case GATHER_ND:
      return Gathering(op, 0, 1, 1, 0, static_cast<int>(op.shape(1).back()));
    case GATHER:
      return Gathering(
          op, 0, 1,
          Product(op.shape(0), 0, op.options<litert::GatherOptions>(Options::Gather).batch_dims()),
          litert::AxisOf(op), 1);
    case SHAPE:
      return ForType(op.output().type, [&]<typename T>(T) -> Kernel {
        return [shape = op.shape(0)](const Operands& at) {
          std::ranges::transform(shape, at.out<T>(),
                                 [](int64_t size) { return static_cast<T>(size); });
        };
      });
    default:
      return op.type() == op.output().type ? PrepareRearranging(op) : nullptr;
  }
}

}  // namespace nforge::core::evaluate
