#include "core/backend/executorch/pte/firmware.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/substitute.h"
#include "core/backend/executorch/pte/program.h"
#include "core/base/sha256.h"

namespace nforge::core::pte {

std::string FirmwareName::Fill(std::string_view text) const {
  std::string camel;
  for (const std::string_view word : absl::StrSplit(name_, '_', absl::SkipEmpty()))
    absl::StrAppend(&camel, absl::AsciiStrToUpper(word.substr(0, 1)), word.substr(1));
  return absl::StrReplaceAll(
      text, {{"@model@", name_}, {"@MODEL@", absl::AsciiStrToUpper(name_)}, {"@Model@", camel}});
}

std::string FirmwareName::Guard(std::string_view kind, std::string_view contents) const {
  return absl::Substitute(Fill(R"(#if defined(@MODEL@_$0_H_) && @MODEL@_$0_H_ != 0x$1
#error "Two models are named '@model@'. Compile each with a --name of its own."
#elif !defined(@MODEL@_$0_H_)
#define @MODEL@_$0_H_ 0x$1
)"),
                          kind, HexSha256(contents).substr(0, 12));
}

std::string DefinePlacement(std::string_view name) {
  // The sections of NXP's examples.
  return absl::Substitute(R"(#if defined(__MCUXPRESSO)
#define $0 __attribute__((section(".data.$$modeldata")))
#elif defined(__ARM_ARCH_PROFILE) && __ARM_ARCH_PROFILE == 'M'
#define $0 __attribute__((section(".modeldata")))
#else
#define $0
#endif
)",
                          name);
}

std::string WithCInitializer(std::string text, std::string_view bytes, std::string_view end) {
  text.reserve(text.size() + bytes.size() * 81 / 16 + end.size() + 64);
  text += '{';
  constexpr std::string_view kDigits = "0123456789abcdef";
  for (size_t i = 0; i < bytes.size(); ++i) {
    const auto byte = static_cast<uint8_t>(bytes[i]);
    if (i % 16 == 0) text += '\n';
    text.append({'0', 'x', kDigits[byte >> 4], kDigits[byte & 15], ','});
  }
  absl::StrAppend(&text, "\n}", end);
  return text;
}

std::string WriteCHeader(std::string_view pte, const HeaderFacts& facts, const FirmwareName& name) {
  const std::string placement = facts.must_be_in_sram
                                    ? "/* The NPU cannot read flash, so the linker script must put "
                                      "this section into SRAM. */\n" +
                                          DefinePlacement("@MODEL@_PTE_ATTRIBUTES")
                                    : "#define @MODEL@_PTE_ATTRIBUTES\n";
  return WithCInitializer(
      absl::Substitute(name.Fill(R"(/* An ExecuTorch program, written by Neutron Forge. */
$5
#include <stdint.h>

/* Define this before including the file to choose another section. */
#ifndef @MODEL@_PTE_ATTRIBUTES
$0#endif

#define @MODEL@_PTE_SIZE $1u

/* The firmware provides these two buffers, each aligned to $4 bytes. */
#define @MODEL@_PLANNED_BUFFER_SIZE $2u
#define @MODEL@_TEMPORARY_POOL_SIZE $3u

static const uint8_t @model@_pte[@MODEL@_PTE_SIZE] @MODEL@_PTE_ATTRIBUTES __attribute__((aligned($4))) = )"),
                       name.Fill(placement), pte.size(), facts.planned_bytes,
                       // C has no arrays of size 0.
                       std::max(facts.temporary_bytes, kAlignment), kAlignment,
                       name.Guard("PTE", pte)),
      pte, ";\n\n#endif\n");
}

std::string WriteCMakeSettings(const std::vector<std::string>& kernels) {
  std::vector<std::string_view> portable;
  bool has_quantized = false;
  for (const std::string& kernel : kernels) {
    if (kernel.starts_with("quantized_decomposed::")) {
      has_quantized = true;
    } else {
      portable.push_back(kernel);
    }
  }
  // An empty list would select every portable kernel.
  if (portable.empty()) portable.emplace_back("aten::clone.out");
  // ExecuTorch 1.4 registers 28 primitive kernels, and all 19 of its quantized library. The rest is
  // room for later releases.
  constexpr size_t kOtherKernels = 64;
  return absl::Substitute(
      R"(# Settings for ExecuTorch's build, written by Neutron Forge: cmake -C THIS_FILE ...
set(EXECUTORCH_SELECT_OPS_LIST "$0" CACHE STRING "" FORCE)
set(EXECUTORCH_BUILD_KERNELS_QUANTIZED $1 CACHE BOOL "" FORCE)
# ExecuTorch's own count leaves out the quantized library, and the firmware would abort at start-up.
set(MAX_KERNEL_NUM $2 CACHE STRING "" FORCE)
)",
      absl::StrJoin(portable, ","), has_quantized ? "ON" : "OFF", portable.size() + kOtherKernels);
}

}  // namespace nforge::core::pte
