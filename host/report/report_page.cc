#include "host/report/report_page.h"

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "core/base/sha256.h"
#include "core/base/text.h"
#include "core/report/budgets.h"
#include "host/documents/manifest.h"
#include "host/report/outline.h"
#include "host/report/report_body.h"
#include "host/report/report_script.h"
#include "host/report/report_style.h"

namespace nforge {
namespace {

// A list and not an object, since keys would double a large graph's page. common.js names them.
void AppendNode(std::string* json, const OutlineNode& node) {
  absl::StrAppend(json, "[", JsonString(node.name), ",", JsonString(node.op), ",", node.place, ",[",
                  absl::StrJoin(node.shape, ","), "],[", absl::StrJoin(node.sources, ","), "],",
                  JsonString(node.origin.module()), ",", JsonString(node.origin.file()), ",",
                  node.origin.line());
  for (const std::string& alias : node.aliases) absl::StrAppend(json, ",", JsonString(alias));
  *json += "]";
}

}  // namespace

std::string WriteReportPage(const core::Model& model, const CompileResult& result,
                            std::string_view file_name, const neutron::v1::CompileOptions& budgets,
                            std::string_view error) {
  const core::Needs needs = core::NeedsOf(result.report);
  const std::string data = absl::StrCat(
      R"({"file":)", JsonString(file_name), R"(,"error":)", JsonString(error), R"(,"maxSram":)",
      budgets.max_sram_bytes(), R"(,"maxFlash":)", budgets.max_flash_bytes(), R"(,"maxTotalSram":)",
      budgets.max_total_sram_bytes(), R"(,"maxTotalFlash":)", budgets.max_total_flash_bytes(),
      R"(,"sram":)", needs.sram, R"(,"flash":)", needs.flash, R"(,"nodes":[)",
      absl::StrJoin(Outline(model, result), ",", AppendNode), R"(],"manifest":)",
      ToJson(result.report, /*indented=*/false), "}");
  // Users' text is only in the data, where no "<" can end the element, and the script puts it into
  // text nodes. Should that ever fail, the policy lets no other script run.
  return absl::StrCat(
      kReportStart,
      "<html lang=en><meta charset=utf-8><meta name=viewport content='width=device-width'>\n"
      "<meta http-equiv=Content-Security-Policy content=\"default-src 'none'; "
      "style-src 'unsafe-inline'; img-src data:; script-src 'sha256-",
      absl::Base64Escape(Sha256(kReportScript)),
      "'\">\n<link rel=icon href=data:,><title>Neutron Forge report</title>\n<style>", kReportStyle,
      "</style>\n", kReportBody, "<script type=application/json id=data>",
      absl::StrReplaceAll(data, {{"<", "\\u003c"}}), "</script>\n<script>", kReportScript,
      "</script></html>\n");
}

}  // namespace nforge
