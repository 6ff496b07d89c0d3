#ifndef NFORGE_CLIENT_CLI_PASS_DUMPS_H_
#define NFORGE_CLIENT_CLI_PASS_DUMPS_H_

#include <filesystem>
#include <string_view>

#include "absl/status/status.h"

namespace nforge {

// For --dump-passes: writes what each pass made as 0001_import.txt and so on.
class PassDumps {
 public:
  explicit PassDumps(std::filesystem::path folder) : folder_(std::move(folder)) {}

  // The folder must be new or empty, so that no earlier dump is taken for one of these.
  absl::Status Create() const;
  void Write(std::string_view pass, std::string_view text);
  // Of the first write that failed.
  const absl::Status& status() const { return status_; }

 private:
  const std::filesystem::path folder_;
  int count_ = 0;
  absl::Status status_;
};

}  // namespace nforge

#endif  // NFORGE_CLIENT_CLI_PASS_DUMPS_H_
