// The .pt2 reader. Checksums would stop most changes to a zip at the door, so an input may also be
// the archive's files, as "NAME\nCONTENT" between separators, which are zipped here.

#include <zip.h>

#include <cstdint>
#include <string>

#include "absl/strings/str_split.h"
#include "tests/fuzz/compile_anything.h"

namespace {

std::string Zip(std::string_view files) {
  zip_source_t* buffer = zip_source_buffer_create(nullptr, 0, 0, nullptr);
  zip_t* archive = zip_open_from_source(buffer, ZIP_TRUNCATE, nullptr);
  zip_source_keep(buffer);
  for (const std::string_view file : absl::StrSplit(files, "\n--FILE--")) {
    const std::pair<std::string, std::string_view> parts =
        absl::StrSplit(file, absl::MaxSplits('\n', 1));
    zip_source_t* content = zip_source_buffer(archive, parts.second.data(), parts.second.size(), 0);
    const zip_int64_t index = zip_file_add(archive, parts.first.c_str(), content, 0);
    if (index < 0) {
      zip_source_free(content);
    } else {
      zip_set_file_compression(archive, index, ZIP_CM_STORE, 0);
    }
  }
  if (zip_close(archive) != 0) zip_discard(archive);
  std::string bytes;
  if (zip_stat_t facts; zip_source_stat(buffer, &facts) == 0 && zip_source_open(buffer) == 0) {
    bytes.resize(facts.size);
    zip_source_read(buffer, bytes.data(), bytes.size());
    zip_source_close(buffer);
  }
  zip_source_free(buffer);
  return bytes;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  nforge::core::CompileAnything(input.starts_with("PK") ? std::string(input) : Zip(input), size);
  return 0;
}
