#include "core/backend/neutron/converter_versions.h"

#include <gtest/gtest.h>

#include "core/backend/neutron/neutron_graph.h"

namespace nforge::core {
namespace {

TEST(ConverterVersions, AreFoundInABanner) {
  EXPECT_EQ(FindVersion("Neutron Converter 3.10.2+0X1a2b3c4d, built with 1.2.3"),
            "3.10.2+0X1a2b3c4d");
  EXPECT_EQ(FindVersion("usage: converter"), "");
  EXPECT_EQ(ReleaseOf("3.10.2+0X1a2b3c4d"), (std::array{3, 10, 2}));
}

TEST(ConverterVersions, TheOldFlowEndsAt312UnlessTheNewOneIsAnOption) {
  const auto is_old = [](const char* version, bool has_option = false) {
    neutron::v1::ConverterInfo converter;
    converter.set_version(version);
    if (has_option) converter.add_features("new_flow");
    return RunsOldFlow(converter);
  };
  EXPECT_TRUE(is_old("3.1.1"));
  EXPECT_FALSE(is_old("3.1.1", /*has_option=*/true));
  EXPECT_FALSE(is_old("3.1.2"));
  EXPECT_FALSE(is_old("10.0.0"));
}

}  // namespace
}  // namespace nforge::core
