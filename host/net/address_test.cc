#include "host/net/address.h"

#include <gtest/gtest.h>

namespace nforge::host {
namespace {

TEST(Address, OnlyLoopbackIsLoopback) {
  for (const char* address : {"127.0.0.1:1", "127.8.8.8:0", "localhost:7411", "[::1]:1", "unix:/a",
                              "dns:///localhost:1", ":1", "7411"})
    EXPECT_TRUE(IsLoopback(WithHost(address))) << address;
  for (const char* address : {"0.0.0.0:1", "[::]:1", "127.example.com:1", "localhost.example.com:1",
                              "127.0.0.1:1,0.0.0.0:2", "127.0.0.1:1,2", "host", ""})
    EXPECT_FALSE(IsLoopback(WithHost(address))) << address;
}

}  // namespace

}  // namespace nforge::host
