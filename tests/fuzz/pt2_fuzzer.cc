// The .pt2 reader. Checksums would stop most changes to a zip at the door, so an input may also be
// the archive's files, as "NAME\nCONTENT" between separators, which are zipped here.

#include <miniz.h>

#include <cstdint>
#include <string>

#include "absl/strings/str_split.h"
#include "tests/fuzz/compile_anything.h"

namespace {

std::string Zip(std::string_view files) {
  mz_zip_archive archive = {};
  mz_zip_writer_init_heap(&archive, 0, 0);
  for (const std::string_view file : absl::StrSplit(files, "\n--FILE--")) {
    const std::pair<std::string, std::string_view> parts =
        absl::StrSplit(file, absl::MaxSplits('\n', 1));
    mz_zip_writer_add_mem(&archive, parts.first.c_str(), parts.second.data(), parts.second.size(),
                          MZ_NO_COMPRESSION);
  }
  void* data = nullptr;
  size_t size = 0;
  mz_zip_writer_finalize_heap_archive(&archive, &data, &size);
  std::string bytes(static_cast<const char*>(data), size);
  mz_free(data);
  mz_zip_writer_end(&archive);
  return bytes;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  nforge::core::CompileAnything(input.starts_with("PK") ? std::string(input) : Zip(input), size);
  return 0;
}
