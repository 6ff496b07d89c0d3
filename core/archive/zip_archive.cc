#include "core/archive/zip_archive.h"

#define MINIZ_NO_ZLIB_COMPATIBLE_NAMES

#include <bzlib.h>
#include <libdeflate.h>
#include <miniz.h>

#include <algorithm>
#include <ctime>
#include <optional>

#include "absl/strings/str_cat.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"

namespace nforge::core {
namespace {

// Real weights hardly compress, but a graph's JSON shrinks 30 times and a buffer of zeros 1,000
// times.
constexpr uint64_t kFreeBytes = uint64_t{128} << 20;
constexpr uint64_t kMaxRatio = 100;
constexpr uint64_t kMaxBytes = (uint64_t{1} << 31) - 1;

absl::Status Damaged(std::string_view detail) {
  return absl::InvalidArgumentError(absl::StrCat("the zip archive is damaged or incomplete (",
                                                 detail, "). Copy it again, or save it again"));
}

enum Method : uint8_t { kStored = 0, kDeflate = 8, kBzip2 = 12 };

// The entry as the archive holds it. For an archive in memory, miniz passes it in one piece.
std::optional<std::string_view> PackedBytes(mz_zip_archive& zip, mz_uint index) {
  std::string_view packed;
  const auto take = [](void* view, mz_uint64 /*offset*/, const void* data, size_t size) {
    *static_cast<std::string_view*>(view) = {static_cast<const char*>(data), size};
    return size;
  };
  if (mz_zip_reader_extract_to_callback(&zip, index, take, &packed, MZ_ZIP_FLAG_COMPRESSED_DATA) ==
      MZ_FALSE)
    return std::nullopt;
  return packed;
}

// False unless it comes to exactly `size` bytes.
bool Unpack(uint16_t method, std::string_view packed, char* bytes, size_t size) {
  if (method == kStored) return packed.size() == size && packed.copy(bytes, size) == size;
  if (method == kBzip2) {
    auto written = static_cast<unsigned>(size);
    return BZ2_bzBuffToBuffDecompress(bytes, &written, const_cast<char*>(packed.data()),
                                      packed.size(), 0, 0) == BZ_OK &&
           written == size;
  }
  const std::unique_ptr<libdeflate_decompressor, void (*)(libdeflate_decompressor*)> inflater(
      libdeflate_alloc_decompressor(), libdeflate_free_decompressor);
  return inflater && libdeflate_deflate_decompress(inflater.get(), packed.data(), packed.size(),
                                                   bytes, size, nullptr) == LIBDEFLATE_SUCCESS;
}

}  // namespace

struct ZipArchive::Directory {
  Directory() = default;
  Directory(const Directory&) = delete;
  Directory& operator=(const Directory&) = delete;
  ~Directory() { mz_zip_reader_end(&zip); }

  mz_zip_archive zip = {};
};

absl::StatusOr<ZipArchive> ZipArchive::Open(std::string_view bytes, ReadCost& cost) {
  ZipArchive archive;
  archive.directory_ = std::make_shared<Directory>();
  mz_zip_archive& zip = archive.directory_->zip;
  if (mz_zip_reader_init_mem(&zip, bytes.data(), bytes.size(),
                             MZ_ZIP_FLAG_DO_NOT_SORT_CENTRAL_DIRECTORY) == MZ_FALSE) {
    const mz_zip_error error = mz_zip_get_last_error(&zip);
    return Damaged(error == MZ_ZIP_FAILED_FINDING_CENTRAL_DIR || error == MZ_ZIP_NOT_AN_ARCHIVE
                       ? "its directory is missing"
                       : mz_zip_get_error_string(error));
  }
  archive.bytes_ = bytes;
  archive.cost_ = &cost;
  archive.allowance_ = std::min(kFreeBytes + kMaxRatio * bytes.size(), kMaxBytes);
  for (mz_uint index = 0; index < mz_zip_reader_get_num_files(&zip); ++index) {
    std::string name(mz_zip_reader_get_filename(&zip, index, nullptr, 0), '\0');
    name.resize(mz_zip_reader_get_filename(&zip, index, name.data(), name.size()) - 1);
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
        "If the contents are real, save the file without compression"));
  }
  allowance_ -= bytes;
  return cost_->Add(bytes);
}

absl::StatusOr<SharedBytes> ZipArchive::Read(std::string_view name, size_t spare) {
  const auto entry = entries_.find(name);
  mz_zip_archive_file_stat facts;
  if (entry == entries_.end() ||
      mz_zip_reader_file_stat(&directory_->zip, entry->second, &facts) == MZ_FALSE)
    return Damaged(absl::StrCat(Quoted(name), " is missing"));
  const uint64_t size = facts.m_uncomp_size;
  NFORGE_RETURN_IF_ERROR(Spend(size, name));
  if (facts.m_is_encrypted != MZ_FALSE ||
      (facts.m_method != kStored && facts.m_method != kDeflate && facts.m_method != kBzip2)) {
    return absl::InvalidArgumentError(
        "the zip archive is encrypted, or compressed by an unusual method. Zip it again without "
        "either");
  }
  // miniz's own check of the bounds overflows on a huge size.
  const std::optional<std::string_view> packed = facts.m_comp_size <= bytes_.size()
                                                     ? PackedBytes(directory_->zip, entry->second)
                                                     : std::nullopt;
  if (!packed) return Damaged(absl::StrCat(Quoted(name), " is not where the directory says"));

  SharedBytes bytes = SharedBytes::Borrow(*packed);
  if (facts.m_method != kStored || packed->empty() ||
      static_cast<size_t>(bytes_.end() - packed->end()) < spare) {
    std::string unpacked(size + spare, '\0');
    if (size > 0 && !Unpack(facts.m_method, *packed, unpacked.data(), size))
      return Damaged(absl::StrCat(Quoted(name), " has the wrong checksum or size"));
    bytes = SharedBytes(std::move(unpacked)).Slice(0, size);
  }
  if (bytes.size() != size || libdeflate_crc32(0, bytes.data(), size) != facts.m_crc32)
    return Damaged(absl::StrCat(Quoted(name), " has the wrong checksum or size"));
  return bytes;
}

absl::StatusOr<SharedBytes> WriteZip(std::span<const std::pair<std::string, SharedBytes>> files) {
  std::string archive;
  size_t total = 128;
  for (const auto& [name, bytes] : files) total += bytes.size() + 2 * name.size() + 192;
  archive.reserve(total);
  mz_zip_archive zip = {};
  zip.m_pIO_opaque = &archive;
  zip.m_pWrite = [](void* opaque, mz_uint64 offset, const void* data, size_t size) {
    static_cast<std::string*>(opaque)->replace(offset, size, static_cast<const char*>(data), size);
    return size;
  };
  // miniz stores a local time, so this is one too.
  tm date = {.tm_mday = 2, .tm_year = 80};
  MZ_TIME_T fixed = mktime(&date);
  bool is_written = mz_zip_writer_init_v2(&zip, 0, 0) != MZ_FALSE;
  for (const auto& [name, bytes] : files)
    is_written = is_written && mz_zip_writer_add_mem_ex_v2(
                                   &zip, name.c_str(), bytes.data(), bytes.size(), nullptr, 0, 0, 0,
                                   0, &fixed, nullptr, 0, nullptr, 0) != MZ_FALSE;
  is_written = is_written && mz_zip_writer_finalize_archive(&zip) != MZ_FALSE;
  const mz_zip_error error = mz_zip_get_last_error(&zip);
  mz_zip_writer_end(&zip);
  if (!is_written)
    return absl::InvalidArgumentError(
        absl::StrCat("the files cannot be zipped: ", mz_zip_get_error_string(error)));
  return SharedBytes(std::move(archive));
}

}  // namespace nforge::core
