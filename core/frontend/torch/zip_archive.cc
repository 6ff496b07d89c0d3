#include "core/frontend/torch/zip_archive.h"

#include <libdeflate.h>
#include <zip.h>

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"

namespace nforge::core::pt2 {
namespace {

// Real weights hardly compress, but a graph's JSON shrinks 30 times and a buffer of zeros 1,000
// times.
constexpr uint64_t kFreeBytes = uint64_t{128} << 20;
constexpr uint64_t kMaxRatio = 100;
constexpr uint64_t kMaxBytes = (uint64_t{1} << 31) - 1;

absl::Status Damaged(std::string_view detail) {
  return absl::InvalidArgumentError(
      absl::StrCat("the zip archive is damaged or incomplete (", detail,
                   "). Copy it again, or save it again with torch.export.save"));
}

// zlib's checksum takes longer than all other reading together, and libzip leaves it out for a part
// of an entry. So a large one is read as two parts, and checked with the processor's instructions.
constexpr uint64_t kLargeEntryBytes = 16 << 10;

bool ReadLargeEntry(zip_t* zip, const zip_stat_t& facts, std::string& bytes) {
  const auto size = static_cast<zip_int64_t>(bytes.size());
  for (const auto& [start, length] : {std::pair<zip_int64_t, zip_int64_t>(0, 1), {1, size - 1}}) {
    const std::unique_ptr<zip_source_t, void (*)(zip_source_t*)> part(
        zip_source_zip_file_create(zip, facts.index, 0, start, length, nullptr, nullptr),
        zip_source_free);
    if (!part || zip_source_open(part.get()) != 0 ||
        zip_source_read(part.get(), bytes.data() + start, length) != length)
      return false;
  }
  return libdeflate_crc32(0, bytes.data(), bytes.size()) == facts.crc;
}

}  // namespace

absl::StatusOr<ZipArchive> ZipArchive::Open(std::string_view bytes, ReadCost& cost) {
  zip_error_t error;
  zip_error_init(&error);
  const std::unique_ptr<zip_error_t, void (*)(zip_error_t*)> error_owner(&error, zip_error_fini);
  zip_source_t* source = zip_source_buffer_create(bytes.data(), bytes.size(), 0, &error);
  zip_t* opened = source != nullptr ? zip_open_from_source(source, ZIP_RDONLY, &error) : nullptr;
  if (opened == nullptr) {
    zip_source_free(source);
    return Damaged(zip_error_code_zip(&error) == ZIP_ER_NOZIP ? "its directory is missing"
                                                              : zip_error_strerror(&error));
  }
  ZipArchive archive;
  archive.zip_.reset(opened, zip_discard);
  archive.cost_ = &cost;
  archive.allowance_ = std::min(kFreeBytes + kMaxRatio * bytes.size(), kMaxBytes);
  for (zip_int64_t index = 0; index < zip_get_num_entries(opened, 0); ++index) {
    const char* raw = zip_get_name(opened, index, ZIP_FL_ENC_RAW);
    std::string name = raw != nullptr ? raw : "";
    std::ranges::replace(name, '\\', '/');  // Windows PowerShell writes these.
    archive.entries_.emplace(std::move(name), index);
  }
  return archive;
}

absl::Status ZipArchive::Spend(uint64_t bytes, std::string_view what) {
  if (bytes > allowance_) {
    return absl::InvalidArgumentError(absl::StrCat(
        Quoted(what), " would unpack to ", FormatBytes(bytes),
        ", which looks like a zip bomb: an archive may unpack to 128 MiB plus 100 times its size, "
        "and to at most 2 GiB. "
        "If the model is real, pass the file as torch.export.save wrote it, without compression"));
  }
  allowance_ -= bytes;
  return cost_->Add(bytes);
}

absl::StatusOr<std::string> ZipArchive::Read(std::string_view name, size_t spare) {
  const auto entry = entries_.find(name);
  zip_stat_t facts;
  if (entry == entries_.end() || zip_stat_index(zip_.get(), entry->second, 0, &facts) != 0)
    return Damaged(absl::StrCat(Quoted(name), " is missing"));
  NFORGE_RETURN_IF_ERROR(Spend(facts.size, name));
  if (facts.encryption_method != ZIP_EM_NONE ||
      zip_compression_method_supported(facts.comp_method, 0) == 0) {
    return absl::InvalidArgumentError(
        "the zip archive is encrypted, or compressed by an unusual method. Zip it again without "
        "either");
  }
  std::string bytes;
  bytes.reserve(facts.size + spare);
  bytes.resize(facts.size);
  if (facts.comp_method == ZIP_CM_STORE && facts.size >= kLargeEntryBytes &&
      ReadLargeEntry(zip_.get(), facts, bytes))
    return bytes;
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file(
      zip_fopen_index(zip_.get(), entry->second, 0), zip_fclose);
  if (!file) return Damaged(absl::StrCat(Quoted(name), ": ", zip_strerror(zip_.get())));
  // The checksum is verified on reaching the end, which takes one more read.
  char beyond = 0;
  if (zip_fread(file.get(), bytes.data(), bytes.size()) != std::ssize(bytes) ||
      zip_fread(file.get(), &beyond, 1) != 0) {
    return Damaged(absl::StrCat(Quoted(name), " has the wrong checksum or size"));
  }
  return bytes;
}

}  // namespace nforge::core::pt2
