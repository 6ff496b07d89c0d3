#ifndef NFORGE_CORE_BACKEND_EXECUTORCH_PTE_FIRMWARE_H_
#define NFORGE_CORE_BACKEND_EXECUTORCH_PTE_FIRMWARE_H_

#include <string>
#include <string_view>
#include <vector>

namespace nforge::core::pte {

// The files with which a firmware is built around a .pte.

// What a model's headers and their symbols are named after, so that a firmware can hold several.
class FirmwareName {
 public:
  // A C identifier in lower case, or empty for "model".
  explicit FirmwareName(std::string_view name) : name_(name.empty() ? "model" : name) {}

  // Puts the name in the place of "@model@", "@MODEL@" and "@Model@", in the same case.
  std::string Fill(std::string_view text) const;
  // The start of an include guard, which fails if another header of this name has other contents.
  std::string Guard(std::string_view kind, std::string_view contents) const;

 private:
  std::string name_;
};

// Defines the macro `name` as the attribute that puts an array where the board's NPU can read it.
std::string DefinePlacement(std::string_view name);

// `text`, then "{0x01,0x02,...}" in lines, then `end`. It is too long to be joined to those later.
std::string WithCInitializer(std::string text, std::string_view bytes, std::string_view end);

struct HeaderFacts {
  int64_t planned_bytes = 0;
  int64_t temporary_bytes = 0;
  // The NPU reads the payloads where they are.
  bool must_be_in_sram = false;
};

// C source that defines `model_pte`, an aligned array with the file's bytes, and the buffers'
// sizes.
std::string WriteCHeader(std::string_view pte, const HeaderFacts& facts, const FirmwareName& name);

// A script for `cmake -C`, with which ExecuTorch's build has these kernels and room to register
// them.
std::string WriteCMakeSettings(const std::vector<std::string>& kernels);

}  // namespace nforge::core::pte

#endif  // NFORGE_CORE_BACKEND_EXECUTORCH_PTE_FIRMWARE_H_
