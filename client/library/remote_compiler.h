#ifndef NFORGE_CLIENT_LIBRARY_REMOTE_COMPILER_H_
#define NFORGE_CLIENT_LIBRARY_REMOTE_COMPILER_H_

#include <limits>
#include <memory>
#include <string>

#include "client/library/compiler.h"

namespace nforge {

struct RemoteSettings {
  // HOST:PORT, or any other gRPC target. Calls are spread over the addresses behind it.
  std::string address;
  // For each call, with its retries. It is also its job's deadline.
  double timeout_seconds = 3600;
  // After the connection has failed, and after the daemon has said that it is busy.
  int retries = 5;
  int busy_retries = std::numeric_limits<int>::max();

  // Implied by any of the next four. Without `ca_file`, the system's roots are trusted.
  bool tls = false;
  std::string ca_file;
  std::string certificate_file;
  std::string key_file;
  // What the daemons' certificates are for, if not the address.
  std::string tls_name;
  // The file, if there is one, is read instead.
  std::string token;
  std::string token_file;
  // Send the token beyond loopback even without TLS.
  bool allow_plaintext = false;
  // For a daemon that asks for no credentials.
  std::string tenant;
};

// Calls are retried with backoff. UNAVAILABLE means that the daemon could not be reached in the
// end.
class RemoteCompiler : public Compiler {
 public:
  // Returns the id of a job that goes on without this client.
  virtual absl::StatusOr<std::string> Detach(std::string_view file,
                                             const neutron::v1::CompileOptions& options,
                                             const CallOptions& call) = 0;
  // Waits for a job's result.
  virtual absl::StatusOr<CompileResult> Attach(const std::string& job_id,
                                               const CallOptions& call) = 0;
  virtual absl::StatusOr<neutron::v1::ListJobsResponse> ListJobs() = 0;
  virtual absl::Status CancelJob(const std::string& job_id) = 0;
  // False if there was no such result.
  virtual absl::StatusOr<bool> Evict(const neutron::v1::EvictRequest& request) = 0;
};

// It reads the files, and connects on first use.
absl::StatusOr<std::unique_ptr<RemoteCompiler>> MakeRemoteCompiler(RemoteSettings settings);

// OpenSSL's clean-up at exit frees what gRPC's threads may still be using, and so can crash. This
// turns it off. Connecting calls it, but that is too late for a program that has used OpenSSL
// before.
void KeepTlsUntilExit();

}  // namespace nforge

#endif  // NFORGE_CLIENT_LIBRARY_REMOTE_COMPILER_H_
