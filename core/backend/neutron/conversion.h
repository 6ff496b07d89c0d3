#ifndef NFORGE_CORE_BACKEND_NEUTRON_CONVERSION_H_
#define NFORGE_CORE_BACKEND_NEUTRON_CONVERSION_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "core/base/shared_bytes.h"
#include "neutron/v1/report.pb.h"

namespace nforge::core {

// How one run of NXP's converter ended.
struct Conversion {
  enum Outcome : uint8_t {
    kConverted,
    // Its output is valid, but leaves operators on the CPU that should not be there.
    kPartial,
    kRejected,
    kCrashed,
    kTimedOut,
    kOverMemory,
    kOverOutput,
    kBadOutput,
  };

  Outcome outcome = kConverted;
  // What went wrong, to follow the words "the converter".
  std::string failure;
  SharedBytes model;
  SharedBytes log;
  SharedBytes kernel_selection;
  // The output names another version than the converter announced.
  std::string other_version;
};

// "converted", "timed_out", ...
std::string_view Name(Conversion::Outcome outcome);

// Checks the output of a run that ended well, and sets the outcome. A `partition` must have become
// one NeutronGraph that fits in a payload; any other model needs one at least.
void VerifyConversion(std::string_view original, bool partition, std::string_view target,
                      Conversion& conversion);

// The failure with the telling lines of the log, as one printable line.
std::string Explain(const Conversion& conversion);

neutron::v1::ConverterEstimates ReadEstimates(std::string_view log);

// A tiny graph, in text form, that every converter should take.
std::string_view ProbeGraph();

}  // namespace nforge::core

#endif  // NFORGE_CORE_BACKEND_NEUTRON_CONVERSION_H_
