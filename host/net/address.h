#ifndef NFORGE_HOST_NET_ADDRESS_H_
#define NFORGE_HOST_NET_ADDRESS_H_

#include <string>
#include <string_view>

namespace nforge::host {

// ":7411" and "7411" mean loopback, not every interface.
std::string WithHost(const std::string& address);

struct HostAndPort {
  // Without an IPv6 address's brackets.
  std::string host;
  // Empty if there is none.
  std::string port;
};
HostAndPort SplitAddress(std::string_view address);

// Whether only this machine can be at the other end. A name other than localhost is not looked up.
bool IsLoopback(std::string_view address);

// Whether a stranger could have registered it.
bool IsPublicName(const std::string& host);

}  // namespace nforge::host

#endif  // NFORGE_HOST_NET_ADDRESS_H_
