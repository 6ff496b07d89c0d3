#ifndef NFORGE_CORE_DRIVER_COMPILATIONS_H_
#define NFORGE_CORE_DRIVER_COMPILATIONS_H_

#include <memory>
#include <string>

#include "core/driver/compiler.h"

namespace nforge::core {

// The two kinds of Compilation, each in the file of its name. The first has the converter work on
// each partition, for ExecuTorch, and the second on one .tflite file.
std::unique_ptr<Compilation> GraphCompilation(Model model, neutron::v1::CompileOptions options,
                                              neutron::v1::ConverterInfo converter);
std::unique_ptr<Compilation> WholeModelCompilation(Model model, neutron::v1::CompileOptions options,
                                                   neutron::v1::ConverterInfo converter);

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
