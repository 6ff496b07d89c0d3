#include "core/ops/registry.h"

#include <gtest/gtest.h>

#include <set>

namespace nforge::core {
namespace {

// A mistake in a new operator's entry would otherwise show only when a model calls it.
TEST(Registry, EachNameLeadsToOneWholeEntry) {
  std::set<std::string_view> names;
  for (const Operator& op : AllOperators()) {
    ASSERT_FALSE(op.names.empty()) << op.signature;
    for (const std::string_view name : op.names) {
      EXPECT_TRUE(names.insert(name).second) << name << " has two entries";
      EXPECT_EQ(FindOperator(name), &op) << name;
    }
    std::set<std::string_view> parameters;
    for (const Parameter& parameter : op.parameters) {
      EXPECT_TRUE(parameters.insert(parameter.name).second) << op.names[0];
      EXPECT_NE(parameter.kinds, 0) << op.names[0] << " has the type " << parameter.type;
    }
  }
  EXPECT_EQ(FindOperator("aten.add"), nullptr);
}

TEST(Signature, HasListsDefaultsAndNone) {
  const std::vector<Parameter> parameters =
      ParseSignature("Tensor self, int[] stride=1, float? eps=None");
  ASSERT_EQ(parameters.size(), 3);
  const auto facts = [&parameters](int index) {
    const Parameter& parameter = parameters[index];
    return std::tuple(parameter.name, parameter.is_list, parameter.may_be_none,
                      parameter.default_value.has_value());
  };
  EXPECT_EQ(facts(0), std::tuple("self", false, false, false));
  EXPECT_EQ(facts(1), std::tuple("stride", true, false, true));
  EXPECT_EQ(facts(2), std::tuple("eps", false, true, true));
}

}  // namespace
}  // namespace nforge::core
