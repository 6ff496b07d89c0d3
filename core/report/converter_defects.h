#ifndef NFORGE_CORE_REPORT_CONVERTER_DEFECTS_H_
#define NFORGE_CORE_REPORT_CONVERTER_DEFECTS_H_

#include <optional>
#include <string_view>

#include "core/ir/program.h"

namespace nforge::core {

struct ConverterDefect {
  std::string_view code;
  std::string_view description;
};

// Whether an operator of a model resembles one that NXP's own tests (SDK 3.2.0) expect its
// converter to get wrong. Only a few failing shapes are public, so each test takes in all that are
// like them. It also finds the forms that those tests never send.
std::optional<ConverterDefect> FindConverterDefect(const ir::Program& model, const ir::Op& op);

}  // namespace nforge::core

#endif  // NFORGE_CORE_REPORT_CONVERTER_DEFECTS_H_
