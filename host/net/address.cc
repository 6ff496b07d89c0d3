#include "host/net/address.h"

#include <arpa/inet.h>

#include <algorithm>
#include <array>
#include <vector>

#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace nforge::host {

std::string WithHost(const std::string& address) {
  if (address.starts_with(':')) return "127.0.0.1" + address;
  const bool is_port =
      !address.empty() && address.find_first_not_of("0123456789") == std::string::npos;
  return is_port ? "127.0.0.1:" + address : address;
}

HostAndPort SplitAddress(std::string_view address) {
  const size_t colon = address.ends_with(']') ? std::string_view::npos : address.rfind(':');
  std::string_view host = address.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  return {std::string(host),
          std::string(colon == std::string_view::npos ? "" : address.substr(colon + 1))};
}

bool IsPublicName(const std::string& host) {
  in_addr ip = {};
  const auto is_under = [&host](const char* domain) { return host.ends_with(domain); };
  return host.find('.') != std::string::npos && inet_pton(AF_INET, host.c_str(), &ip) != 1 &&
         std::ranges::none_of(std::array{".localhost", ".local", ".internal", ".svc"}, is_under);
}

bool IsLoopback(std::string_view address) {
  if (address.starts_with("unix:") || address.starts_with("unix-abstract:")) return true;
  const auto is_local = [](std::string_view one) {
    const auto [host, port] = SplitAddress(one);
    in_addr ip = {};
    return !port.empty() && port.find_first_not_of("0123456789") == std::string::npos &&
           (host == "localhost" || host == "::1" ||
            (inet_pton(AF_INET, host.c_str(), &ip) == 1 && ntohl(ip.s_addr) >> 24 == 127));
  };
  if (absl::ConsumePrefix(&address, "ipv4:"))
    return std::ranges::all_of(std::vector<std::string_view>(absl::StrSplit(address, ',')),
                               is_local);
  absl::ConsumePrefix(&address, "dns:///");
  return is_local(address);
}

}  // namespace nforge::host
