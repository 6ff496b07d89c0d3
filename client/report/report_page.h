#ifndef NFORGE_CLIENT_REPORT_REPORT_PAGE_H_
#define NFORGE_CLIENT_REPORT_REPORT_PAGE_H_

#include <string>
#include <string_view>

#include "core/driver/result.h"
#include "core/frontend/model.h"

namespace nforge {

struct ReportHeading {
  // For a graph without a name.
  std::string_view file_name;
  // 0 is no budget.
  uint64_t max_sram_bytes = 0;
  uint64_t max_flash_bytes = 0;
  // Why the build failed, if it did.
  std::string_view error;
  uint64_t max_total_sram_bytes = 0;
  uint64_t max_total_flash_bytes = 0;
};

// One HTML file that loads nothing. `result` is what `model` was compiled to.
std::string WriteReportPage(const core::Model& model, const CompileResult& result,
                            const ReportHeading& heading);

}  // namespace nforge

#endif  // NFORGE_CLIENT_REPORT_REPORT_PAGE_H_
