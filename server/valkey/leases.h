#ifndef NFORGE_SERVER_VALKEY_LEASES_H_
#define NFORGE_SERVER_VALKEY_LEASES_H_

#include <map>
#include <optional>
#include <string>

#include "host/lock/mutex.h"
#include "server/valkey/connection_pool.h"

namespace nforge::server {

// "nforge:v1:lease:KEY" holds its owner's random token, and expires unless the owner renews it. A
// lease only saves work: two replicas that both believe to have one store equally good results.
class ValkeyLeases {
 public:
  ValkeyLeases(ValkeyPool& pool, double seconds);

  // The token, or nothing if another has the lease. It is given also if the server cannot say.
  std::optional<std::string> Take(const std::string& key);
  void GiveUp(const std::string& token);
  bool IsTaken(const std::string& key);
  // Also takes them anew on a server that has restarted.
  void RenewAll();

 private:
  ValkeyCommand Hold(const std::string& key, const std::string& token) const;

  ValkeyPool& pool_;
  const std::string milliseconds_;
  // Keeps a renewal from bringing back a lease that is being given up.
  Mutex changing_;
  Mutex mutex_;
  // By token.
  std::map<std::string, std::string> keys_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace nforge::server

#endif  // NFORGE_SERVER_VALKEY_LEASES_H_
