#include "core/samples/npy.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "core/base/refusal.h"
#include "core/base/strided_copy.h"
#include "core/base/text.h"

namespace nforge::core {
namespace {

constexpr int kMaxArrayRank = 32;

// The header is a Python dictionary with three fixed keys. This gives the text from a value on.
std::string_view ValueOf(std::string_view header, std::string_view key) {
  const size_t at = header.find(key), colon = header.find(':', at);
  Require(at != std::string_view::npos && colon != std::string_view::npos, "its header lacks '",
          key, "'");
  return absl::StripLeadingAsciiWhitespace(header.substr(colon + 1));
}

Shape ParseShape(std::string_view text) {
  Require(text.starts_with('(') && text.find(')') != std::string_view::npos,
          "its header has no shape");
  Shape shape;
  // Python 2 wrote an L after each number.
  for (const std::string_view word : absl::StrSplit(text.substr(1, text.find(')') - 1),
                                                    absl::ByAnyChar(", L"), absl::SkipEmpty()))
    Require(absl::SimpleAtoi(word, &shape.emplace_back()) && shape.back() >= 0 &&
                Rank(shape) <= kMaxArrayRank,
            "its header has no valid shape");
  return shape;
}

template <typename Stored, typename Real>
void Widen(const char* data, std::span<Real> out) {
  for (size_t i = 0; i < out.size(); ++i) {
    Stored value = {};
    std::memcpy(&value, data + i * sizeof value, sizeof value);
    out[i] = static_cast<Real>(value);
  }
}

}  // namespace

NpyArray::NpyArray(const SharedBytes& file) {
  const std::string_view bytes = file.view();
  Require(IsNpy(bytes) && bytes.size() >= 12, "it is not an array that numpy.save wrote");
  const size_t start = bytes[6] == 1 ? 10 : 12;
  uint32_t length = 0;
  std::memcpy(&length, &bytes[8], start - 8);
  Require(length <= bytes.size() - start, "it is truncated");
  const std::string_view header = bytes.substr(start, length), descr = ValueOf(header, "descr");
  Require(descr.size() > 3 && descr[0] != '[',
          "it has named fields, and plain numbers are expected");
  const std::string_view type = descr.substr(1, descr.find(descr[0], 1) - 1);
  Require(type.find('O') == std::string_view::npos,
          "it holds pickled Python objects, and numbers are expected. That happens when samples "
          "differ in shape, or a "
          "dictionary is saved as one array");
  constexpr std::string_view kTypes[] = {"f2", "f4", "f8", "i1", "i2", "i4",
                                         "i8", "u1", "u2", "u4", "u8", "b1"};
  Require(!type.empty() && std::ranges::count(kTypes, type.substr(1)) > 0, "it has the type ",
          Quoted(type), ", and real numbers or booleans are expected");
  kind_ = type[1];
  bytes_ = type[2] - '0';
  shape_ = ParseShape(ValueOf(header, "shape"));
  data_ = file.Slice(start + length);
  const int64_t size = NumElements({NumElements(shape_), bytes_});
  Require(size <= std::ssize(data_.view()), "it is truncated");
  const bool is_fortran = ValueOf(header, "fortran_order").starts_with("True"),
             is_swapped = type[0] == '>';
  if (size == 0 || (!is_fortran && !is_swapped)) return;
  Dims strides = ContiguousStrides(is_fortran ? Shape(shape_.rbegin(), shape_.rend()) : shape_);
  if (is_fortran) std::ranges::reverse(strides);
  std::string plain(size, '\0');
  StridedCopy(data_.data(), shape_, strides, bytes_, plain.data());
  for (auto item = plain.begin(); is_swapped && item != plain.end(); item += bytes_)
    std::reverse(item, item + bytes_);
  data_ = SharedBytes(std::move(plain));
}

template <typename Real>
void NpyArray::Read(int64_t first, std::span<Real> out) const {
  const char* data = data_.data() + first * bytes_;
  const auto pick = [&]<typename A, typename B, typename C, typename D>(A, B, C, D) {
    if (bytes_ <= 2) return bytes_ == 1 ? Widen<A>(data, out) : Widen<B>(data, out);
    return bytes_ == 4 ? Widen<C>(data, out) : Widen<D>(data, out);
  };
  if (kind_ == 'f') return pick(float{}, _Float16{}, float{}, double{});
  if (kind_ == 'i') return pick(int8_t{}, int16_t{}, int32_t{}, int64_t{});
  pick(uint8_t{}, uint16_t{}, uint32_t{}, uint64_t{});
}

template void NpyArray::Read(int64_t, std::span<float>) const;
template void NpyArray::Read(int64_t, std::span<double>) const;

std::string NpyHeader(DataType type, const Shape& shape) {
  const std::string_view kind =
      IsFloat(type) ? "f"
                    : (type == DataType::kBool ? "b" : (type == DataType::kUint8 ? "u" : "i"));
  std::string text = absl::StrCat("{'descr': '", ByteSize(type) == 1 ? "|" : "<", kind,
                                  ByteSize(type), "', 'fortran_order': False, 'shape': (",
                                  absl::StrJoin(shape, ", "), Rank(shape) == 1 ? "," : "", "), }");
  // The data starts at a multiple of 64.
  text.resize(CeilDiv(std::ssize(text) + 11, 64) * 64 - 11, ' ');
  const size_t length = text.size() + 1;
  return absl::StrCat("\x93NUMPY",
                      std::string{1, 0, static_cast<char>(length), static_cast<char>(length >> 8)},
                      text, "\n");
}

}  // namespace nforge::core
