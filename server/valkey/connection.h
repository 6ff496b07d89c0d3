#ifndef NFORGE_SERVER_VALKEY_CONNECTION_H_
#define NFORGE_SERVER_VALKEY_CONNECTION_H_

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "host/observer/observer.h"
#include "server/valkey/settings.h"

namespace nforge::server {

using ValkeyCommand = std::vector<std::string>;
// As text, and empty for null.
using ValkeyReplies = std::vector<std::string>;

// A connection that the calling thread drives. It connects on first use.
class ValkeyConnection {
 public:
  // Fails if the password's file or the CA's cannot be used.
  static absl::StatusOr<std::unique_ptr<ValkeyConnection>> Create(const ValkeySettings& settings);
  // It may wait for a name's lookup to end.
  virtual ~ValkeyConnection() = default;

  // One round trip, of commands whose replies are scalars. After RESOURCE_EXHAUSTED, for a full
  // server, it can be used again; after any other error it cannot. No error quotes the password.
  virtual absl::StatusOr<ValkeyReplies> Execute(std::span<const ValkeyCommand> commands,
                                                Clock::duration timeout) = 0;
};

}  // namespace nforge::server

#endif  // NFORGE_SERVER_VALKEY_CONNECTION_H_
