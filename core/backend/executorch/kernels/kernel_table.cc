#include "core/backend/executorch/kernels/kernel_table.h"

#include <algorithm>
#include <deque>
#include <map>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace nforge::core::cpu {
namespace {

struct Table {
  Table() {
    for (const auto family : {DirectKernels, ElementwiseKernels, ImageKernels, IndexingKernels,
                              MovementKernels, NormKernels, PaddingKernels, TransformerKernels}) {
      for (const Kernel& kernel : family()) {
        const KernelEntry& entry = entries.emplace_back(KernelEntry{
            kernel,
            {.signature = kernel.signature, .parameters = ParseSignature(kernel.signature)}});
        for (const std::string_view name : absl::StrSplit(kernel.names, ' ')) {
          by_name.emplace(absl::StrCat(std::ranges::count(name, '.') == 1 ? "aten." : "", name),
                          &entry);
        }
      }
    }
  }

  std::deque<KernelEntry> entries;
  std::map<std::string, const KernelEntry*, std::less<>> by_name;
};

const Table& TheTable() {
  static const auto* const table = new Table;
  return *table;
}

}  // namespace

const KernelEntry* FindKernel(std::string_view op) {
  const auto found = TheTable().by_name.find(op);
  return found == TheTable().by_name.end() ? nullptr : found->second;
}

std::vector<std::string> OperatorsWithKernels() {
  std::vector<std::string> names;
  for (const auto& [name, entry] : TheTable().by_name) names.push_back(name);
  return names;
}

}  // namespace nforge::core::cpu
