#ifndef NFORGE_CLIENT_LIBRARY_REPLICAS_H_
#define NFORGE_CLIENT_LIBRARY_REPLICAS_H_

#include <string>
#include <string_view>
#include <vector>

namespace nforge {

// The addresses behind a gRPC target, each as IP:PORT. Empty if only gRPC can tell.
std::vector<std::string> AddressesBehind(std::string_view target);

}  // namespace nforge

#endif  // NFORGE_CLIENT_LIBRARY_REPLICAS_H_
