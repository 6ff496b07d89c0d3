#ifndef NFORGE_CLIENT_LIBRARY_TLS_PROBE_H_
#define NFORGE_CLIENT_LIBRARY_TLS_PROBE_H_

#include <string>

namespace nforge {

// Whether the TLS server at HOST:PORT asks its clients for a certificate. gRPC's server closes the
// connection of one that it rejects without saying why, so this is how a client can tell.
bool AsksForCertificate(const std::string& address);

}  // namespace nforge

#endif  // NFORGE_CLIENT_LIBRARY_TLS_PROBE_H_
