#ifndef NFORGE_CORE_REPORT_DESCRIBE_CONVERTED_H_
#define NFORGE_CORE_REPORT_DESCRIBE_CONVERTED_H_

#include <string>
#include <utility>

#include "core/litert/read_model.h"
#include "neutron/v1/report.pb.h"

namespace nforge::core {

// What reports call the node that gave this tensor. Several tensors can come of one node.
std::string SourceNodeName(const litert::ModelView& model, int tensor);

// Each of these fills in its part of the report on a whole .tflite model.

// In place of any that it has.
void DescribePorts(const litert::ModelView& model, neutron::v1::Report& report);

// What the converter left on the CPU, and the totals. `original` is the model that it was given.
void DescribeOperators(const litert::ModelView& original, const litert::ModelView& converted,
                       neutron::v1::Report& report);

void WarnOfOldFlow(const litert::ModelView& original, neutron::v1::Report& report);

// The operators that compute on the CPU, and then the NeutronGraphs. Fewer are better.
std::pair<int, int> CountLeftovers(const litert::ModelView& converted);

}  // namespace nforge::core

#endif  // NFORGE_CORE_REPORT_DESCRIBE_CONVERTED_H_
