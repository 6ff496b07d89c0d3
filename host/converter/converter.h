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
  // The folders that its Python imports from.
  std::vector<std::filesystem::path> library_folders;

  bool is_python() const { return info.route() == "python"; }
  bool Has(std::string_view feature) const;

  // A conversion that fails is a result. An error means that the converter could not be asked. The
  // output has not been looked at.
  absl::StatusOr<core::Conversion> Convert(std::string_view model,
                                           const ConverterSettings& settings,
                                           const ProcessLimits& limits,
                                           const std::function<bool()>& is_wanted) const;
};

// Verifies the output of a run that ended well, and notes a version in it other than `version`.
void CheckOutput(std::string_view model, const ConverterSettings& settings,
                 const std::string& version, core::Conversion& conversion);

// Keeps the converter, and the reading of what it wrote, away from a daemon.
class ConverterGuard {
 public:
  virtual ~ConverterGuard() = default;

  // The limits with a sandbox for that converter.
  virtual ProcessLimits Confined(const Converter& converter, ProcessLimits limits) const = 0;
  // CheckOutput, in another process.
  virtual absl::Status CheckOutput(const SharedBytes& model, const ConverterSettings& settings,
                                   const std::string& version, core::Conversion& conversion,
                                   const std::function<absl::Status()>& check) = 0;
};

// Puts the driver into the workspace, and returns the command that runs it.
absl::StatusOr<std::vector<std::string>> DriverCommand(const std::filesystem::path& python,
                                                       const Workspace& workspace);

}  // namespace nforge::host

#endif  // NFORGE_HOST_CONVERTER_CONVERTER_H_
