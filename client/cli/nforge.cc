#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "client/cli/cli.h"

int main(int argc, char** argv) {
  const int code =
      nforge::RunCli(argc, argv, [argv](const nforge::RemoteSettings&) -> absl::Status {
        std::error_code ignored;
        const std::filesystem::path helper =
            std::filesystem::read_symlink("/proc/self/exe", ignored)
                .replace_filename("nforge-remote");
        execv(helper.c_str(), argv);
        return absl::ErrnoToStatus(errno, absl::StrCat("cannot run ", helper.native(),
                                                       ", which must be installed beside nforge"));
      });
  // All is written. The libraries' destructors would only take time.
  std::quick_exit(code);
}
