#ifndef NFORGE_CORE_TARGET_RULE_H_
#define NFORGE_CORE_TARGET_RULE_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "core/graph/graph.h"
#include "core/target/target.h"

namespace nforge::core {

// How far the compiler may go beyond what NXP's backend takes. Each level includes the lower ones.
enum class RewriteLevel : uint8_t { kNone, kExact, kAll };

// A condition for running on the NPU. Diagnostics and docs/operators.md both quote it.
struct Rule {
  // Part of the public interface: never renamed, never reused.
  std::string_view code;
  // "{}" stands for the limit, and "{figure}" for the other figure.
  std::string_view sentence;
  std::string_view advice;
  // The target's figure that the rule is about, if any.
  int64_t Target::* limit = nullptr;
  // How the compiler gets round the rule, and from which level on. Empty for a hard limit.
  std::string_view rewrite;
  RewriteLevel level = RewriteLevel::kExact;

  // Another of the target's figures that the sentence or the rewrite names.
  int64_t Target::* figure = nullptr;
  // A violation's `actual` explains itself, so its message leaves out the sentence.
  bool is_self_evident = false;
  // The advice is to change the quantizer, which the user of our own cannot follow.
  bool advises_quantizer = false;

  std::string Sentence(const Target& target) const { return WithFigures(sentence, target); }
  std::string WithFigures(std::string_view text, const Target& target) const;
};

// A rule that a node breaks.
struct Violation {
  NodeId node = kNoNode;
  const Rule* rule = nullptr;
  std::string actual;
  // For a knock-on effect, the node with the root cause.
  NodeId cause = kNoNode;
};

}  // namespace nforge::core

#endif  // NFORGE_CORE_TARGET_RULE_H_
