#ifndef NFORGE_HOST_PROCESS_CONFINEMENT_H_
#define NFORGE_HOST_PROCESS_CONFINEMENT_H_

#include <memory>
#include <string>

namespace nforge::host {

// A sandbox that is ready to be entered. The default confines nothing.
struct Confinement {
  // A Landlock ruleset's descriptor, or null.
  std::shared_ptr<const int> ruleset;
  // A seccomp filter's instructions.
  std::string filter;

  // For the calling thread and all that it starts, for good. It makes system calls only, and
  // returns false with errno set.
  bool Enter() const;
};

}  // namespace nforge::host

#endif  // NFORGE_HOST_PROCESS_CONFINEMENT_H_
