#include "server/valkey/settings.h"

#include <gmock/gmock.h>

namespace nforge::server {
namespace {

using ::testing::FieldsAre;
using ::testing::HasSubstr;
using ::testing::Not;

TEST(ValkeyUrl, HasDefaults) {
  EXPECT_THAT(*ParseValkeyUrl("valkey://cache"),
              FieldsAre(false, "cache", "6379", "default", "", 0));
  EXPECT_THAT(*ParseValkeyUrl("redis://[::1]/\r\n"),
              FieldsAre(false, "::1", "6379", "default", "", 0));
}

TEST(ValkeyUrl, HasCredentials) {
  EXPECT_THAT(*ParseValkeyUrl("rediss://forge:a%2Fb@c:/%@[::1]:7000/3"),
              FieldsAre(true, "::1", "7000", "forge", "a/b@c:/%", 3));
  EXPECT_EQ(ParseValkeyUrl("valkeys://:word%21@cache")->password, "word!");
  EXPECT_EQ(ParseValkeyUrl("valkeys://word@cache")->password, "word");
}

TEST(ValkeyUrl, IsRefusedWithoutBeingQuoted) {
  for (const char* text : {"", "cache:6379", "http://:hidden@cache", "valkey://:hidden@",
                           "valkey://:hidden", "valkey://cache:0", "valkey://cache/-1",
                           "valkey://cache?password=hidden", "valkey://[::1"}) {
    const absl::Status status = ParseValkeyUrl(text).status();
    EXPECT_TRUE(absl::IsInvalidArgument(status)) << text;
    EXPECT_THAT(status.message(), Not(HasSubstr("hidden")));
  }
}

}  // namespace
}  // namespace nforge::server
