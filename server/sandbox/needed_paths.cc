#include "server/sandbox/needed_paths.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "absl/strings/str_split.h"

namespace nforge::server {
namespace {

namespace fs = std::filesystem;

constexpr const char* kSystemPaths[] = {"/bin",
                                        "/sbin",
                                        "/lib",
                                        "/lib32",
                                        "/lib64",
                                        "/usr",
                                        "/etc/ld.so.cache",
                                        "/etc/localtime",
                                        "/etc/nsswitch.conf",
                                        "/etc/passwd",
                                        "/etc/group",
                                        "/dev/zero",
                                        "/dev/random",
                                        "/dev/urandom",
                                        "/proc/cpuinfo",
                                        "/proc/meminfo",
                                        "/proc/stat",
                                        "/sys/devices/system/cpu"};

fs::path Real(const fs::path& path) {
  std::error_code ignored;
  const fs::path real = fs::weakly_canonical(fs::absolute(path, ignored), ignored);
  return real.has_filename() ? real : real.parent_path();
}

bool Holds(const fs::path& folder, const fs::path& path) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

// The folder above its bin/, or else its own. A home folder, or one above that, is no installation.
fs::path InstallationOf(const fs::path& program) {
  const char* home = std::getenv("HOME");
  const fs::path folder = program.parent_path();
  for (const fs::path& place :
       {folder.filename() == "bin" ? folder.parent_path() : folder, folder}) {
    if (!Holds(Real(place), Real(home != nullptr ? home : "/"))) return place;
  }
  return program;
}

// After "#!", or in the `exec` line that pip writes for a long path.
Paths ProgramsNamedIn(const fs::path& script) {
  std::string start(4096, '\0');
  start.resize(std::ifstream(script).read(start.data(), std::ssize(start)).gcount());
  Paths programs;
  for (const std::string_view separators : {"'\"\n", "!'\" \t\r\n"}) {
    for (const std::string_view word : absl::StrSplit(start, absl::ByAnyChar(separators))) {
      std::error_code ignored;
      if (start.starts_with("#!") && word.starts_with('/') && fs::is_regular_file(word, ignored) &&
          access(std::string(word).c_str(), X_OK) == 0)
        programs.emplace_back(word);
    }
  }
  return programs;
}

void AddWithout(const Paths& secrets, const fs::path& path, Paths& allowed) {
  if (std::ranges::any_of(secrets,
                          [&path](const fs::path& secret) { return Holds(secret, path); }) ||
      host::Workspace::IsOne(path))
    return;
  const auto is_inside = [&path](const fs::path& secret) { return Holds(path, secret); };
  if (std::ranges::none_of(secrets, is_inside) && !is_inside(Real(host::Workspace::Parent())))
    return allowed.push_back(path);
  std::error_code error, ignored;
  for (fs::directory_iterator entry(path, error); !error && entry != end(entry);
       entry.increment(error)) {
    // What a link leads to is allowed, or not, where it really is.
    if (!entry->is_symlink(ignored)) AddWithout(secrets, entry->path(), allowed);
  }
}

}  // namespace

Paths PathsNeededBy(const host::Converter& converter) {
  Paths paths(std::begin(kSystemPaths), std::end(kSystemPaths));
  paths.insert(paths.end(), converter.library_folders.begin(), converter.library_folders.end());
  Paths programs = ProgramsNamedIn(converter.executable);
  programs.push_back(converter.executable);
  for (const fs::path& program : programs)
    paths.insert(paths.end(), {InstallationOf(program), InstallationOf(Real(program))});
  return paths;
}

Paths Without(const Paths& secrets, const Paths& paths) {
  Paths real_secrets(secrets.size()), allowed;
  std::ranges::transform(secrets, real_secrets.begin(), Real);
  for (const fs::path& path : paths) AddWithout(real_secrets, Real(path), allowed);
  return allowed;
}

}  // namespace nforge::server
