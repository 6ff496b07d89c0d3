#ifndef NFORGE_CORE_DRIVER_COMPILATIONS_H_
#define NFORGE_CORE_DRIVER_COMPILATIONS_H_

#include <memory>
#include <string>

#include "core/backend/neutron/converter_versions.h"
#include "core/driver/compiler.h"
#include "core/target/target.h"

namespace nforge::core {

// The two kinds of Compilation, each in the file of its name. The first has the converter work on
// each partition, for ExecuTorch, and the second on one .tflite file.
std::unique_ptr<Compilation> GraphCompilation(Model model, neutron::v1::CompileOptions options,
                                              neutron::v1::ConverterInfo converter);
std::unique_ptr<Compilation> WholeModelCompilation(Model model, neutron::v1::CompileOptions options,
                                                   neutron::v1::ConverterInfo converter);

// Whether the converter would get some transposes wrong, and the options allow avoiding those.
inline bool AvoidsOldFlow(const neutron::v1::CompileOptions& options,
                          const neutron::v1::ConverterInfo& converter) {
  return !converter.version().empty() && RunsOldFlow(converter) &&
         FamilyOf(options.target()) == NpuFamily::kNeutronC &&
         options.rewrites() != neutron::v1::REWRITES_NONE;
}

// Adds the files that the options ask for beside a conversion, named after `stem`, and lists them
// in `entry`, a Partition or a ConvertedModel.
template <typename Entry>
void AddConverterFiles(const Conversion& conversion, const neutron::v1::ConverterOptions& options,
                       const std::string& stem, Entry& entry, CompileResult& result) {
  *entry.mutable_estimates() = ReadEstimates(conversion.log.view());
  if (options.kernel_selection()) {
    entry.set_kernel_selection(stem + "_kernel_selection.c");
    result.artifacts.push_back({entry.kernel_selection(), conversion.kernel_selection});
  }
  if (options.profiling()) {
    entry.set_converter_log(stem + "_converter.log");
    result.artifacts.push_back({entry.converter_log(), conversion.log});
  }
}

}  // namespace nforge::core

#endif  // NFORGE_CORE_DRIVER_COMPILATIONS_H_
