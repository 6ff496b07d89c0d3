#include "server/valkey/leases.h"

#include <cmath>

#include "absl/strings/str_cat.h"
#include "host/files/files.h"

namespace nforge::server {
namespace {

constexpr const char* kHoldScript = R"(
  local owner = redis.call('GET', KEYS[1])
  if owner and owner ~= ARGV[1] then return 0 end
  redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
  return 1)";
constexpr const char* kGiveUpScript = R"(
  if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
  return redis.call('DEL', KEYS[1]))";

std::string LeaseName(std::string_view key) { return absl::StrCat("nforge:v1:lease:", key); }

}  // namespace

ValkeyLeases::ValkeyLeases(ValkeyPool& pool, double seconds)
    : pool_(pool), milliseconds_(absl::StrCat(std::llround(seconds * 1000))) {}

ValkeyCommand ValkeyLeases::Hold(const std::string& key, const std::string& token) const {
  return {"EVAL", kHoldScript, "1", LeaseName(key), token, milliseconds_};
}

std::optional<std::string> ValkeyLeases::Take(const std::string& key) {
  std::string token = host::RandomName();
  const ValkeyCommand command = Hold(key, token);
  const absl::StatusOr<ValkeyReplies> replies = pool_.Execute(std::span(&command, 1));
  if (replies.ok() && replies->front() == "0") return std::nullopt;
  const Lock lock(mutex_);
  keys_.emplace(token, key);
  return token;
}

void ValkeyLeases::GiveUp(const std::string& token) {
  const Lock changing(changing_);
  Lock lock(mutex_);
  const ValkeyCommand command = {"EVAL", kGiveUpScript, "1", LeaseName(keys_[token]), token};
  keys_.erase(token);
  lock.unlock();
  pool_.Execute(std::span(&command, 1)).IgnoreError();
}

bool ValkeyLeases::IsTaken(const std::string& key) {
  const ValkeyCommand command = {"EXISTS", LeaseName(key)};
  const absl::StatusOr<ValkeyReplies> replies = pool_.Execute(std::span(&command, 1));
  return replies.ok() && replies->front() == "1";
}

void ValkeyLeases::RenewAll() {
  const Lock changing(changing_);
  std::vector<ValkeyCommand> commands;
  {
    const Lock lock(mutex_);
    for (const auto& [token, key] : keys_) commands.push_back(Hold(key, token));
  }
  if (!commands.empty()) pool_.Execute(commands).IgnoreError();
}

}  // namespace nforge::server
