#ifndef NFORGE_HOST_CACHE_PINS_H_
#define NFORGE_HOST_CACHE_PINS_H_

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "host/cache/entry.h"
#include "host/lock/mutex.h"

namespace nforge::host {

// Knows which records the cache has handed out and that are still alive, for instance because they
// are being sent. Those are not evicted, and all who ask for one share its bytes.
class Pins {
 public:
  // The same bytes. The key is in use until every copy of every part is gone.
  Record Grant(const std::string& key, Record record);
  std::optional<Record> Share(std::string_view key) const;
  bool InUse(std::string_view key) const;
  // Holders keep their bytes.
  void Forget(std::string_view key);

 private:
  struct Table {
    Mutex mutex;
    absl::flat_hash_map<std::string, std::weak_ptr<const Record>> records ABSL_GUARDED_BY(mutex);
  };

  // A pin may outlive the cache.
  const std::shared_ptr<Table> table_ = std::make_shared<Table>();
};

}  // namespace nforge::host

#endif  // NFORGE_HOST_CACHE_PINS_H_
