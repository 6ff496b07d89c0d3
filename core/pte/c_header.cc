#include "absl/strings/str_cat.h"
#include "core/pte/write_program.h"

namespace nforge::pte {

std::string WriteCHeader(std::string_view pte) {
  std::string text = absl::StrCat(R"(/* An ExecuTorch program, written by Neutron Forge. */
#ifndef MODEL_PTE_H_
#define MODEL_PTE_H_

#include <stdint.h>

/* Define this before including the file to add, for instance, a section. */
#ifndef MODEL_PTE_ATTRIBUTES
#define MODEL_PTE_ATTRIBUTES
#endif

#define MODEL_PTE_SIZE )",
                                  pte.size(), R"(u

static const uint8_t model_pte[MODEL_PTE_SIZE] MODEL_PTE_ATTRIBUTES __attribute__((aligned()",
                                  kAlignment, "))) = {");
  text.reserve(text.size() + pte.size() * 81 / 16 + 64);
  constexpr std::string_view kDigits = "0123456789abcdef";
  for (size_t i = 0; i < pte.size(); ++i) {
    const auto byte = static_cast<uint8_t>(pte[i]);
    if (i % 16 == 0) text += '\n';
    text.append({'0', 'x', kDigits[byte >> 4], kDigits[byte & 15], ','});
  }
  return text.append("\n};\n\n#endif\n");
}

}  // namespace nforge::pte
