#include "server/cache/leases.h"

#include <utility>

namespace nforge {
namespace {

Record PartsOf(const std::shared_ptr<const Record>& lease) {
  Record parts;
  for (const SharedBytes& part : *lease) parts.emplace_back(lease, part.view());
  return parts;
}

}  // namespace

Record Leases::Grant(const std::string& key, Record record) {
  const std::shared_ptr<const Record> lease(
      new Record(std::move(record)), [table = table_, key](const Record* ended) {
        delete ended;
        const std::lock_guard lock(table->mutex);
        const auto found = table->records.find(key);
        if (found != table->records.end() && found->second.expired()) table->records.erase(found);
      });
  const std::lock_guard lock(table_->mutex);
  table_->records[key] = lease;
  return PartsOf(lease);
}

std::optional<Record> Leases::Share(std::string_view key) const {
  std::shared_ptr<const Record> lease;
  {
    const std::lock_guard lock(table_->mutex);
    if (const auto found = table_->records.find(key); found != table_->records.end())
      lease = found->second.lock();
  }
  return lease ? std::optional(PartsOf(lease)) : std::nullopt;
}

bool Leases::InUse(std::string_view key) const {
  const std::lock_guard lock(table_->mutex);
  return table_->records.contains(key);
}

void Leases::Forget(std::string_view key) {
  const std::lock_guard lock(table_->mutex);
  table_->records.erase(key);
}

}  // namespace nforge
