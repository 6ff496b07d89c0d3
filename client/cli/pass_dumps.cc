#include "client/cli/pass_dumps.h"

#include "absl/strings/str_format.h"
#include "core/base/status_macros.h"
#include "host/files/files.h"

namespace nforge {

absl::Status PassDumps::Create() const {
  NFORGE_RETURN_IF_ERROR(host::CreateFolders(folder_));
  std::error_code ignored;
  return std::filesystem::is_empty(folder_, ignored)
             ? absl::OkStatus()
             : host::FileError("dump passes into", folder_, ENOTEMPTY);
}

void PassDumps::Write(std::string_view pass, std::string_view text) {
  status_.Update(host::WriteNewFile(folder_ / absl::StrFormat("%04d_%s.txt", ++count_, pass),
                                    std::span(&text, 1)));
}

}  // namespace nforge
