#include "host/cache/pins.h"

#include <utility>

namespace nforge::host {
namespace {

Record PartsOf(const std::shared_ptr<const Record>& pin) {
  Record parts;
  for (const SharedBytes& part : *pin) parts.emplace_back(pin, part.view());
  return parts;
}

}  // namespace

Record Pins::Grant(const std::string& key, Record record) {
  const std::shared_ptr<const Record> pin(
      new Record(std::move(record)), [table = table_, key](const Record* ended) {
        delete ended;
        const Lock lock(table->mutex);
        const auto found = table->records.find(key);
        if (found != table->records.end() && found->second.expired()) table->records.erase(found);
      });
  const Lock lock(table_->mutex);
  table_->records[key] = pin;
  return PartsOf(pin);
}

std::optional<Record> Pins::Share(std::string_view key) const {
  std::shared_ptr<const Record> pin;
  {
    const Lock lock(table_->mutex);
    if (const auto found = table_->records.find(key); found != table_->records.end())
      pin = found->second.lock();
  }
  return pin ? std::optional(PartsOf(pin)) : std::nullopt;
}

bool Pins::InUse(std::string_view key) const {
  const Lock lock(table_->mutex);
  return table_->records.contains(key);
}

void Pins::Forget(std::string_view key) {
  const Lock lock(table_->mutex);
  table_->records.erase(key);
}

}  // namespace nforge::host
