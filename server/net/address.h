#ifndef NFORGE_SERVER_NET_ADDRESS_H_
#define NFORGE_SERVER_NET_ADDRESS_H_

#include <string>
#include <string_view>

namespace nforge {

// ":7411" and "7411" mean loopback, not every interface.
std::string WithHost(const std::string& address);

// Whether only this machine can be at the other end. A name other than localhost is not looked up.
bool IsLoopback(std::string_view address);

}  // namespace nforge

#endif  // NFORGE_SERVER_NET_ADDRESS_H_
