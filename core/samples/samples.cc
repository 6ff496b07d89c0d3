#include "core/samples/samples.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <map>
#include <optional>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "core/archive/zip_archive.h"
#include "core/base/permutation.h"
#include "core/base/refusal.h"
#include "core/base/text.h"
#include "core/graph/limits.h"

namespace nforge::core {
namespace {

using Port = litert::Document::Tensor;
using NamedArrays = std::map<std::string, NpyArray>;

// Values pass through a buffer of this many.
constexpr int64_t kBlock = 2048;

bool HasScale(const Port& port) {
  return port.type != litert::TensorType::FLOAT32 && !port.scales.empty() && port.scales[0] != 0;
}

// How many runs an array of this shape is for. Nothing if it does not fit.
std::optional<int64_t> RunsIn(const Shape& given, const Shape& wanted) {
  const auto tail = [](const Shape& shape) { return Shape(shape.begin() + 1, shape.end()); };
  if (!given.empty() && tail(given) == wanted) return given[0];
  if (wanted.empty()) return given.empty() ? std::optional(1) : std::nullopt;
  if (!given.empty() && tail(given) == tail(wanted) && wanted[0] > 0 && given[0] % wanted[0] == 0)
    return given[0] / wanted[0];
  return wanted[0] == 1 && given == tail(wanted) ? std::optional(1) : std::nullopt;
}

std::string LayoutHint(const Shape& given, const Shape& wanted) {
  for (const int axes : {3, 2}) {
    if (Rank(given) < axes || Rank(wanted) != axes + 1) continue;
    for (const bool to_first : {true, false}) {
      Permutation order = IdentityPermutation(Rank(given));
      std::rotate(order.end() - axes, to_first ? order.end() - 1 : order.end() - axes + 1,
                  order.end());
      if (!RunsIn(Permute(given, order), wanted)) continue;
      return absl::StrCat(
          axes == 2  ? ". Its last two axes look swapped"
          : to_first ? ". The images look channels-last, and the model wants channels first"
                     : ". The images look channels-first, and the model wants channels last",
          ": use array.transpose(", absl::StrJoin(order, ", "), ")");
    }
  }
  return "";
}

std::string BatchHint(const Shape& given, const Shape& wanted) {
  if (wanted.empty() || wanted[0] < 2) return "";
  Shape single = wanted;
  single[0] = 1;
  if (!RunsIn(given, single)) return "";
  return absl::StrCat(". If ", wanted[0], " is the batch size, export the model with a batch of 1");
}

// Shows all of an array's values, each block with the position of its first.
void ForEachBlock(const NpyArray& array,
                  absl::FunctionRef<void(int64_t, std::span<const double>)> visit) {
  std::vector<double> block;
  for (int64_t first = 0, count = NumElements(array.shape()); first < count; first += kBlock) {
    block.resize(std::min(kBlock, count - first));
    array.Read<double>(first, block);
    visit(first, block);
  }
}

void CheckValues(const NpyArray& array, const Port& port) {
  const DataType type = litert::DataTypeOf(port.type);
  const bool takes_reals = IsFloat(type) || (HasScale(port) && array.is_float());
  if (takes_reals && !array.is_float()) return;
  // A mask may hold minus infinity.
  const ir::Interval range =
      takes_reals ? ir::Interval{-ir::kInfinity, std::numeric_limits<float>::max()}
      : type == DataType::kBool
          ? ir::Interval{0, 1}
          : ir::Interval{static_cast<double>(MinValue(type)), static_cast<double>(MaxValue(type))};
  const auto is_bad = [=](double value) {
    return !(value >= range.lo && value <= range.hi) ||
           (!takes_reals && value != std::floor(value));
  };
  ForEachBlock(array, [&](int64_t first, std::span<const double> block) {
    // Counting is faster than searching, since it has no branch.
    if (takes_reals && std::ranges::count_if(block, [=](double value) {
                         return !(std::abs(value) <= range.hi);
                       }) == 0)
      return;
    const auto bad = std::ranges::find_if(block, is_bad);
    if (bad == block.end()) return;
    const int64_t sample = (first + (bad - block.begin())) / NumElements(port.shape);
    if (takes_reals)
      Refuse("sample ", sample, " has ", std::isnan(*bad) ? "a NaN" : "an infinity",
             ", and finite numbers are expected");
    Refuse(
        "sample ", sample, " has the value ", *bad, ", and the input takes ", Name(type),
        HasScale(port) ? ". Integers count as its stored values. Save real values as floats" : "");
  });
}

ZipArchive OpenArchive(const SharedBytes& file, ReadCost& cost) {
  absl::StatusOr<ZipArchive> archive = ZipArchive::Open(file.view(), cost);
  if (!archive.ok()) Refuse(archive.status().message());
  return *std::move(archive);
}

// The order matters to a model with state, and "2.npy" is meant to come before "10.npy".
std::vector<std::string> InNaturalOrder(const ZipArchive& archive) {
  std::vector<std::string> names;
  for (const auto& [name, index] : archive.entries()) names.push_back(name);
  std::ranges::stable_sort(names, [](const std::string& a, const std::string& b) {
    return strverscmp(a.c_str(), b.c_str()) < 0;
  });
  return names;
}

SharedBytes ReadEntry(ZipArchive& archive, std::string_view name) {
  absl::StatusOr<SharedBytes> bytes = archive.Read(name);
  if (absl::IsResourceExhausted(bytes.status()))
    Refuse("the samples unpack to over the limit of ", FormatBytes(kMaxSampleBytes + 1));
  if (!bytes.ok()) Refuse(bytes.status().message());
  return *std::move(bytes);
}

}  // namespace

class Samples::Reader {
 public:
  Reader(Samples& samples, bool has_state)
      : samples_(samples), inputs_(samples.inputs_), has_state_(has_state) {}

  // A folder's archive has its files under "./", which no array's name starts with.
  void AddFile(const SharedBytes& file, const std::string& name, bool may_be_folder) {
    place = Quoted(name);
    samples_.files_.push_back(file);
    if (NpyArray::IsNpy(file.view())) {
      Require(std::ranges::count(inputs_, false, &Input::is_state) == 1,
              "an .npy file has one array, and the model has the inputs ", InputNames(),
              ". Save them with numpy.savez");
      return AddPart({{"", NpyArray(file)}});
    }
    Require(!IsLfsPointer(file.view()), "it", kIsLfsPointer);
    Require(file.view().starts_with("PK"),
            file.size() == 0
                ? "the file is empty"
                : "it is neither an .npy nor an .npz file. Save samples with numpy.savez");
    ZipArchive archive = OpenArchive(file, cost_);
    const std::string whole = place;
    NamedArrays arrays;
    for (const std::string& entry : InNaturalOrder(archive)) {
      if (may_be_folder && entry.starts_with("./")) {
        AddFile(ReadEntry(archive, entry),
                absl::StrCat(absl::StripSuffix(name, "/"), entry.substr(1)), false);
        continue;
      }
      const std::string key(absl::StripSuffix(entry, ".npy"));
      place = absl::StrCat(whole, ", array ", Quoted(key));
      // Labels and the like may be saved beside the inputs.
      if (IsInput(key) || archive.entries().size() <= inputs_.size())
        arrays.emplace(key, NpyArray(ReadEntry(archive, entry)));
      others_.push_back(Quoted(key));
    }
    place = whole;
    if (!others_.empty()) AddPart(arrays);
    others_.clear();
  }

  // What an error is about.
  std::string place;

 private:
  // Keras and TensorFlow decorate the names that users gave.
  static std::string_view Undecorated(std::string_view name) {
    return absl::StripSuffix(absl::StripPrefix(name, "serving_default_"), ":0");
  }

  bool Names(std::string_view key, size_t input) const {
    return key == inputs_[input].name || key == inputs_[input].alias ||
           key == Undecorated(inputs_[input].name) || key == absl::StrCat("arr_", input) ||
           (key.empty() && !inputs_[input].is_state);
  }

  bool IsInput(std::string_view key) const {
    for (size_t input = 0; input < inputs_.size(); ++input) {
      if (Names(key, input)) return true;
    }
    return false;
  }

  std::string InputNames() const {
    return Printable(
        absl::StrJoin(inputs_, ", ",
                      [](std::string* out, const Port& port) { *out += Quoted(port.name); }),
        500);
  }

  void AddPart(const NamedArrays& arrays) {
    const std::string whole = place;
    Part part = {samples_.count_};
    std::optional<int64_t> runs;
    for (size_t input = 0; input < inputs_.size(); ++input) {
      const Port& port = inputs_[input];
      place = whole;
      auto found = arrays.find(port.name);
      if (found == arrays.end())
        found = std::ranges::find_if(arrays,
                                     [&](const auto& entry) { return Names(entry.first, input); });
      if (found == arrays.end() && inputs_[input].is_state) {
        part.arrays.emplace_back();
        continue;
      }
      if (found == arrays.end())
        Refuse("no array is named ", Quoted(port.name), " or 'arr_", input, "'. The file has ",
               Printable(absl::StrJoin(others_, ", "), 500), ", and the model's inputs are ",
               InputNames(), ". Save them under those names, or in order without names");
      const auto& [key, array] = *found;
      if (!key.empty()) place = absl::StrCat(whole, ", array ", Quoted(key));
      const Shape& shape = array.shape();
      std::optional<int64_t> own = RunsIn(shape, port.shape);
      if (const auto steps =
              !own && Rank(shape) > 1 && (has_state_ || Rank(shape) == Rank(port.shape) + 2)
                  ? RunsIn({shape.begin() + 1, shape.end()}, port.shape)
                  : std::nullopt)
        own = NumElements({shape[0], part.steps = *steps});
      if (!own || NumElements(port.shape) == 0) {
        const bool has_batch = !port.shape.empty() && port.shape[0] == 1;
        const std::string each =
            absl::StrJoin(port.shape.begin() + (has_batch ? 1 : 0), port.shape.end(), ", ");
        Refuse("its shape is ", ToString(array.shape()), ". The input ", Quoted(port.name), " is ",
               ToString(port.shape), ", so [N", each.empty() ? "" : ", ", each,
               "] is expected for N samples", LayoutHint(shape, port.shape),
               BatchHint(shape, port.shape));
      }
      Require(*own == runs.value_or(*own), "it has ", Counted(*own, "sample"),
              ", and the array for ",
              Quoted(std::ranges::find(inputs_, false, &Input::is_state)->name), " has ",
              runs.value_or(0));
      runs = own;
      CheckValues(array, port);
      samples_.has_stored_values_ |= HasScale(port) && !array.is_float();
      part.arrays.emplace_back(array);
    }
    samples_.count_ += runs.value_or(0);
    samples_.parts_.push_back(std::move(part));
  }

  Samples& samples_;
  const std::vector<Input>& inputs_;
  const bool has_state_;
  ReadCost cost_ = {.limit = kMaxSampleBytes};
  // The names in the archive that is being read.
  std::vector<std::string> others_;
};

absl::StatusOr<Samples> Samples::Read(const SharedBytes& file, std::string_view name,
                                      std::vector<Input> inputs, bool has_state) {
  Samples samples;
  samples.inputs_ = std::move(inputs);
  Reader reader(samples, has_state);
  try {
    reader.AddFile(file, std::string(name), true);
    Require(samples.count_ > 0, "it has no samples");
  } catch (const Refusal& refusal) {
    return absl::InvalidArgumentError(
        absl::StrCat("the samples in ", reader.place, ": ", refusal.what()));
  }
  return samples;
}

bool Samples::HasIntegersForReals(size_t input) const {
  return inputs_[input].type == litert::TensorType::FLOAT32 &&
         std::ranges::any_of(parts_, [input](const Part& part) {
           return part.arrays[input] && !part.arrays[input]->is_float();
         });
}

bool Samples::FillsBatchWithRows(size_t input) const {
  const Shape& wanted = inputs_[input].shape;
  return Rank(wanted) > 1 && wanted[0] > 1 && std::ranges::all_of(parts_, [&](const Part& part) {
           return part.arrays[input] && Rank(part.arrays[input]->shape()) == Rank(wanted);
         });
}

double Samples::Magnitude(size_t input) const {
  double largest = 0;
  for (const Part& part : parts_) {
    const std::optional<NpyArray>& array = part.arrays[input];
    if (!array) continue;
    ForEachBlock(*array, [&largest](int64_t, std::span<const double> block) {
      for (const double value : block) {
        if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
      }
    });
  }
  return largest;
}

const Samples::Part& Samples::PartOf(int64_t sample) const {
  return *std::prev(std::ranges::upper_bound(parts_, sample, {}, &Part::first));
}

bool Samples::StartsSequence(int64_t sample) const {
  const Part& part = PartOf(sample);
  return sample == 0 || (part.steps > 0 && (sample - part.first) % part.steps == 0);
}

bool Samples::Gives(int64_t sample, size_t input) const {
  const Part& part = PartOf(sample);
  const std::optional<NpyArray>& array = part.arrays[input];
  if (!array || !inputs_[input].is_state) return array.has_value();
  std::vector<double> values(NumElements(inputs_[input].shape));
  array->Read<double>((sample - part.first) * std::ssize(values), values);
  return std::ranges::any_of(values, [](double value) { return value != 0; });
}

void Samples::Write(int64_t sample, size_t input, const Port& port, char* data) const {
  const Part& part = PartOf(sample);
  const std::optional<NpyArray>& given = part.arrays[input];
  if (!given || !Gives(sample, input)) return;
  const NpyArray& array = *given;
  const Port& own = inputs_[input];
  const int64_t count = NumElements(own.shape), start = (sample - part.first) * count;
  if (port.type == litert::TensorType::FLOAT32 && !HasScale(own))
    return array.Read(start, std::span(reinterpret_cast<float*>(data), count));
  const bool is_stored = HasScale(own) && !array.is_float();
  std::vector<double> block;
  for (int64_t first = 0; first < count; first += kBlock) {
    block.resize(std::min(kBlock, count - first));
    array.Read<double>(start + first, block);
    // An integer port of the source means the same stored values in any model that is made of it.
    if (!HasScale(own) && own.type != litert::TensorType::FLOAT32) {
      evaluate::WriteReals<double>({.type = port.type}, block,
                                   data + first * evaluate::BytesOf(port.type));
      continue;
    }
    for (size_t i = 0; is_stored && i < block.size(); ++i)
      block[i] = (block[i] - static_cast<double>(own.zero_points[0])) * own.scales[0];
    evaluate::WriteReals<double>(port, block, data + first * evaluate::BytesOf(port.type));
  }
}

void Samples::Feed(int64_t sample, evaluate::Runner& runner) const {
  if (StartsSequence(sample)) runner.Reset();
  for (size_t input = 0; input < inputs_.size(); ++input)
    Write(sample, input, runner.model().input(input), runner.input(input));
}

}  // namespace nforge::core
