#ifndef NFORGE_CLIENT_CLI_SUMMARY_H_
#define NFORGE_CLIENT_CLI_SUMMARY_H_

#include <string>
#include <string_view>

#include "core/driver/result.h"

namespace nforge {

std::string DescribeMicrocode(const neutron::v1::Microcode& microcode);

// What a person wants to know of a result. Unless `verbose`, long lists are cut.
std::string Summarize(const CompileResult& result, std::string_view file_name,
                      std::string_view out_folder, bool verbose);

}  // namespace nforge

#endif  // NFORGE_CLIENT_CLI_SUMMARY_H_
