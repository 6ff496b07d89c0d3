#include "server/valkey/entries.h"

#include <algorithm>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "core/base/status_macros.h"
#include "host/files/files.h"

namespace nforge::server {
namespace {

constexpr uint64_t kPieceBytes = uint64_t{4} << 20;
// The first round trip for this many keys brings the start of each, which is often all.
constexpr size_t kKeysAtOnce = 64;
constexpr uint64_t kStartBytes = kPieceBytes / kKeysAtOnce;

std::string EntryName(std::string_view key) {
  return absl::StrCat("nforge:v", host::kCacheEntryVersion, ":entry:", key);
}

ValkeyCommand Range(std::string_view key, uint64_t offset, uint64_t size) {
  return {"GETRANGE", EntryName(key), absl::StrCat(offset), absl::StrCat(offset + size - 1)};
}

}  // namespace

std::vector<std::optional<host::Record>> ValkeyEntries::Read(
    std::span<const host::SharedTier::Wanted> wanted) {
  std::vector<std::optional<host::Record>> records(wanted.size());
  for (size_t first = 0; first < wanted.size(); first += kKeysAtOnce) {
    const auto batch = wanted.subspan(first, std::min(kKeysAtOnce, wanted.size() - first));
    absl::StatusOr<std::vector<std::string>> entries = Fetch(batch);
    if (!entries.ok()) break;
    std::vector<ValkeyCommand> renewals;
    for (size_t i = 0; i < batch.size(); ++i) {
      if ((*entries)[i].empty()) continue;
      absl::StatusOr<host::Record> record =
          host::DecodeEntry(batch[i].key, SharedBytes(std::move((*entries)[i])));
      if (record.ok()) {
        records[first + i] = *std::move(record);
        renewals.push_back({"EXPIRE", EntryName(batch[i].key), expiry_});
      } else {
        observer_.OnCacheError(record.status());
        Remove(batch[i].key).IgnoreError();
      }
    }
    // By themselves, since a read-only server refuses them.
    if (!renewals.empty()) pool_.Execute(renewals).IgnoreError();
  }
  return records;
}

absl::StatusOr<std::vector<std::string>> ValkeyEntries::Fetch(
    std::span<const host::SharedTier::Wanted> wanted) {
  std::vector<ValkeyCommand> commands;
  for (const auto& [key, max_bytes] : wanted)
    commands.insert(commands.end(), {{"STRLEN", EntryName(key)}, Range(key, 0, kStartBytes)});
  NFORGE_ASSIGN_OR_RETURN(ValkeyReplies starts,
                          pool_.Execute(commands, wanted.size() * kStartBytes));

  std::vector<std::string> entries(wanted.size());
  std::vector<uint64_t> sizes(wanted.size());
  commands.clear();
  // For each of the commands, the entry that it continues.
  std::vector<size_t> owners;
  uint64_t asked = 0;
  const auto collect = [&]() -> absl::Status {
    NFORGE_ASSIGN_OR_RETURN(const ValkeyReplies pieces,
                            pool_.Execute(std::exchange(commands, {}), std::exchange(asked, 0)));
    for (size_t i = 0; i < pieces.size(); ++i) entries[owners[i]] += pieces[i];
    owners.clear();
    return absl::OkStatus();
  };
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (!absl::SimpleAtoi(starts[2 * i], &sizes[i]) ||
        sizes[i] > std::min(wanted[i].max_bytes, kMaxSharedEntryBytes))
      continue;
    entries[i].reserve(sizes[i]);
    entries[i] += starts[2 * i + 1];
    for (uint64_t offset = kStartBytes; offset < sizes[i];) {
      const uint64_t size = std::min(sizes[i] - offset, kPieceBytes - asked);
      commands.push_back(Range(wanted[i].key, offset, size));
      owners.push_back(i);
      offset += size;
      asked += size;
      if (asked == kPieceBytes) NFORGE_RETURN_IF_ERROR(collect());
    }
  }
  if (!commands.empty()) NFORGE_RETURN_IF_ERROR(collect());
  // One that was evicted meanwhile is a miss, and not damaged.
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (entries[i].size() != sizes[i]) entries[i].clear();
  }
  return entries;
}

void ValkeyEntries::Write(const std::string& key, const host::Record& record) {
  const host::EncodedEntry entry(key, record);
  const uint64_t total = host::EntryBytes(record);
  const std::string name = EntryName(key), draft = absl::StrCat(name, ":", host::RandomName());
  std::string piece;
  uint64_t sent = 0;
  const auto append = [&] {
    const uint64_t size = piece.size();
    std::vector<ValkeyCommand> commands = {{"APPEND", draft}, {"EXPIRE", draft, "60"}};
    commands[0].push_back(std::exchange(piece, {}));
    const absl::StatusOr<ValkeyReplies> replies = pool_.Execute(commands, size);
    // The length differs if the draft was evicted, or a piece was sent twice.
    return replies.ok() && replies->front() == absl::StrCat(sent += size);
  };
  for (std::string_view rest : entry.pieces()) {
    while (!rest.empty()) {
      if (piece.size() == kPieceBytes && !append()) return;
      const size_t size = std::min(rest.size(), kPieceBytes - piece.size());
      piece += rest.substr(0, size);
      rest.remove_prefix(size);
    }
  }
  std::vector<ValkeyCommand> commands;
  if (sent == 0) {
    commands.push_back({"SET", name, std::move(piece), "EX", expiry_});
  } else if (append()) {
    commands = {{"EXPIRE", draft, expiry_}, {"RENAME", draft, name}};
  } else {
    return;
  }
  pool_.Execute(commands, total - sent).IgnoreError();
}

absl::StatusOr<bool> ValkeyEntries::Remove(const std::string& key) {
  const ValkeyCommand command = {"UNLINK", EntryName(key)};
  NFORGE_ASSIGN_OR_RETURN(const ValkeyReplies replies, pool_.Execute(std::span(&command, 1)));
  return replies.front() == "1";
}

}  // namespace nforge::server
