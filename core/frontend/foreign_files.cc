#include "core/frontend/foreign_files.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "core/base/text.h"
#include "core/frontend/torch/read_pt2.h"

namespace nforge::core {

absl::Status RefuseForeignFile(std::string_view bytes) {
  using namespace std::string_view_literals;
  const auto has = [bytes](size_t offset, std::string_view magic) {
    return bytes.size() >= offset && bytes.substr(offset).starts_with(magic);
  };
  const auto not_an_export = [](std::string_view what) {
    return absl::InvalidArgumentError(
        absl::StrCat("this is ", what, ", not an exported program. ", pt2::kExportAdvice));
  };
  if (IsLfsPointer(bytes)) return absl::InvalidArgumentError(absl::StrCat("this", kIsLfsPointer));
  if (has(0, "\x89HDF"))
    return absl::InvalidArgumentError(
        "this is an HDF5 file, such as a Keras .h5 model. Convert it to a .tflite first");
  const std::string start = absl::AsciiStrToLower(
      absl::StripLeadingAsciiWhitespace(absl::StripPrefix(bytes.substr(0, 256), "\xEF\xBB\xBF")));
  // A browser may put a comment first, and a store answers with its error in XML.
  if (start.starts_with("<!") || start.starts_with("<html") || start.starts_with("<?xml"))
    return absl::InvalidArgumentError(
        "this is a web page, not a model. Download the raw file, and not the page that shows it");
  if (has(0, "\x1F\x8B"))
    return absl::InvalidArgumentError("the file is compressed with gzip. Unpack it first");
  if (has(0, "\x80\x02") || has(0, "\x80\x03") || has(0, "\x80\x04") || has(0, "\x80\x05")) {
    if (!has(8, "{\"")) return not_an_export("a pickle, such as an old checkpoint of torch.save");
  }
  if (has(4, "ET12eh00")) return not_an_export("an ExecuTorch program that is already compiled");
  if (has(4, "\0\0\0\0{\""sv)) return not_an_export("a safetensors file, which has weights only");
  return absl::OkStatus();
}

}  // namespace nforge::core
