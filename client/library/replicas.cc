#include "client/library/replicas.h"

#include <netdb.h>

#include <algorithm>
#include <memory>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "host/net/address.h"

namespace nforge {

std::vector<std::string> AddressesBehind(std::string_view target) {
  if (absl::ConsumePrefix(&target, "ipv4:") || absl::ConsumePrefix(&target, "ipv6:"))
    return absl::StrSplit(target, ',');
  if (!absl::ConsumePrefix(&target, "dns:///")) absl::ConsumePrefix(&target, "dns:");
  if (target.starts_with("unix") || target.find('/') != std::string_view::npos) return {};

  const auto [host, port] = host::SplitAddress(target);
  const addrinfo hints = {.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (getaddrinfo(host.c_str(), port.c_str(), &hints, &first) != 0) return {};
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, freeaddrinfo);
  std::vector<std::string> addresses;
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
    char ip[NI_MAXHOST];
    if (getnameinfo(entry->ai_addr, entry->ai_addrlen, ip, sizeof ip, nullptr, 0, NI_NUMERICHOST) !=
        0)
      continue;
    std::string address = entry->ai_family == AF_INET6 ? absl::StrCat("[", ip, "]:", port)
                                                       : absl::StrCat(ip, ":", port);
    if (std::ranges::count(addresses, address) == 0) addresses.push_back(std::move(address));
  }
  return addresses;
}

}  // namespace nforge
