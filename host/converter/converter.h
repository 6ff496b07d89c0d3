#ifndef NFORGE_HOST_CONVERTER_CONVERTER_H_
#define NFORGE_HOST_CONVERTER_CONVERTER_H_

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "host/converter/run_process.h"
#include "neutron/v1/options.pb.h"

namespace nforge::host {

// What one run is asked to do.
struct ConverterSettings {
  std::string target;
  // Those of ConverterInfo.features that are wanted.
  std::vector<std::string> features;
  // The model is a partition, which must become one NeutronGraph.
  bool partition = true;
};

std::vector<std::string> WantedFeatures(const neutron::v1::ConverterOptions& options);

// One way to call one installed copy of NXP's converter.
struct Converter {
  neutron::v1::ConverterInfo info;
  // The converter's program, or the Python that has the SDK.
  std::filesystem::path executable;
  // As the operator named it.
  std::string path;

  bool is_python() const { return info.route() == "python"; }
  bool Has(std::string_view feature) const;

  // A conversion that fails is a result. An error means that the converter could not be asked.
  absl::StatusOr<core::Conversion> Convert(std::string_view model,
                                           const ConverterSettings& settings,
                                           const ProcessLimits& limits,
                                           const std::function<bool()>& is_wanted) const;
};

// Puts the driver into the workspace, and returns the command that runs it.
absl::StatusOr<std::vector<std::string>> DriverCommand(const std::filesystem::path& python,
                                                       const Workspace& workspace);

}  // namespace nforge::host

#endif  // NFORGE_HOST_CONVERTER_CONVERTER_H_
