#ifndef NFORGE_HOST_REPORT_REPORT_PAGE_H_
#define NFORGE_HOST_REPORT_REPORT_PAGE_H_

#include <string>
#include <string_view>

#include "core/driver/result.h"
#include "core/frontend/model.h"

namespace nforge {

// One HTML file that loads nothing. `result` is what `model` was compiled to. `file_name` is for a
// graph without a name, and `error` says why the build failed, if it did.
std::string WriteReportPage(const core::Model& model, const CompileResult& result,
                            std::string_view file_name, const neutron::v1::CompileOptions& budgets,
                            std::string_view error);

}  // namespace nforge

#endif  // NFORGE_HOST_REPORT_REPORT_PAGE_H_
