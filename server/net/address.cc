#include "server/net/address.h"

#include <arpa/inet.h>

#include "absl/strings/strip.h"

namespace nforge {

std::string WithHost(const std::string& address) {
  if (address.starts_with(':')) return "127.0.0.1" + address;
  const bool is_port =
      !address.empty() && address.find_first_not_of("0123456789") == std::string::npos;
  return is_port ? "127.0.0.1:" + address : address;
}

bool IsLoopback(std::string_view address) {
  if (address.starts_with("unix:") || address.starts_with("unix-abstract:")) return true;
  absl::ConsumePrefix(&address, "dns:///");
  const size_t colon = address.rfind(':');
  if (colon == std::string_view::npos ||
      address.find_first_not_of("0123456789", colon + 1) != std::string_view::npos)
    return false;
  const std::string host(address.substr(0, colon));
  in_addr ip = {};
  return host == "localhost" || host == "[::1]" ||
         (inet_pton(AF_INET, host.c_str(), &ip) == 1 && ntohl(ip.s_addr) >> 24 == 127);
}

}  // namespace nforge
