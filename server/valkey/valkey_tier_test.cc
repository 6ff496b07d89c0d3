#include "server/valkey/valkey_tier.h"

#include <gtest/gtest.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <atomic>
#include <random>
#include <thread>

#include "absl/strings/str_cat.h"
#include "host/process/process_tree.h"

namespace nforge::server {
namespace {

std::string FreePort() {
  const int listener = socket(AF_INET, SOCK_STREAM, 0);
  sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  EXPECT_EQ(bind(listener, reinterpret_cast<sockaddr*>(&address), size), 0);
  getsockname(listener, reinterpret_cast<sockaddr*>(&address), &size);
  close(listener);
  return absl::StrCat(ntohs(address.sin_port));
}

bool Eventually(const std::function<bool()>& holds) {
  for (int i = 0; i < 6000 && !holds(); ++i)
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  return holds();
}

TEST(ValkeyTier, ThreadsOfTwoReplicasOutliveARestartOfTheServer) {
  const ValkeySettings settings = {.url = {.host = "127.0.0.1", .port = FreePort()},
                                   .timeout_seconds = 10,
                                   .lease_seconds = 0.4};
  host::ProcessTree valkey;
  const host::ProcessTree::Launch launch = {
      .arguments = {std::filesystem::canonical("../sys/bin/valkey-server"), "--bind", "127.0.0.1",
                    "--port", settings.url.port, "--save", ""},
      .max_file_bytes = UINT64_MAX,
      .max_data_bytes = UINT64_MAX};
  ASSERT_EQ(valkey.Start(launch), absl::OkStatus());
  host::Observer observer;
  const std::array tiers = {OpenValkeyTier(settings, observer).value(),
                            OpenValkeyTier(settings, observer).value()};

  std::atomic<int> found = 0, awaited = 0;
  std::vector<std::jthread> threads(6);
  for (size_t seed = 0; seed < threads.size(); ++seed) {
    threads[seed] = std::jthread([&, seed](const std::stop_token& stop) {
      host::SharedTier& tier = *tiers[seed % 2];
      for (std::mt19937 random(seed); !stop.stop_requested();
           std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
        const host::SharedTier::Wanted wanted = {absl::StrCat("key", random() % 4)};
        const std::optional<host::Lease> lease = tier.TryLease(wanted.key);
        if (!lease && tier.IsLeased(wanted.key)) ++awaited;
        if (lease) tier.Store(wanted.key, {SharedBytes(wanted.key)}, random() % 2 == 0);
        if (const std::optional<host::Record> record = tier.Load(std::span(&wanted, 1))[0]) {
          EXPECT_EQ(record->at(0).view(), wanted.key);
          ++found;
        }
        if (random() % 10 == 0) tier.Remove(wanted.key).IgnoreError();
      }
    });
  }
  EXPECT_TRUE(Eventually([&] { return found > 200 && awaited > 5; }));
  valkey.Kill();
  EXPECT_TRUE(Eventually([&] { return !tiers[0]->is_up() && !tiers[1]->is_up(); }));
  found = 0;
  ASSERT_EQ(valkey.Start(launch), absl::OkStatus());
  EXPECT_TRUE(Eventually([&] { return found > 200; }));
}

}  // namespace
}  // namespace nforge::server
