#ifndef NFORGE_HOST_DOCUMENTS_SUMMARY_H_
#define NFORGE_HOST_DOCUMENTS_SUMMARY_H_

#include <string>
#include <string_view>

#include "core/driver/result.h"

namespace nforge {

std::string DescribeMicrocode(const neutron::v1::Microcode& microcode);

// What a person wants to know of a result. Unless `verbose`, long lists are cut. Without an
// `out_folder`, the files are not listed.
std::string Summarize(const CompileResult& result, std::string_view file_name,
                      std::string_view out_folder, bool verbose);

// The table of --explain-memory, after an empty line. Empty without that flag.
std::string DescribeMemoryPlans(const neutron::v1::Report& report);

}  // namespace nforge

#endif  // NFORGE_HOST_DOCUMENTS_SUMMARY_H_
