#ifndef HOST_POOL_GUARDED_H_
#define HOST_POOL_GUARDED_H_

#include <exception>
#include <new>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace nforge::host {

// Calls a function that returns a Status or a StatusOr, and turns an exception into its error. So
// a lack of memory costs one request, and not the process.
template <typename Function>
auto Guarded(const Function& function) -> decltype(function()) {
  try {
    return function();
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("the server ran out of memory for this graph");
  } catch (const std::exception& error) {
    return absl::InternalError(absl::StrCat("unexpected exception: ", error.what()));
  }
}

}  // namespace nforge::host

#endif  // HOST_POOL_GUARDED_H_
