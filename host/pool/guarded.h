#ifndef NFORGE_HOST_POOL_GUARDED_H_
#define NFORGE_HOST_POOL_GUARDED_H_

#include <exception>
#include <new>
#include <type_traits>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace nforge::host {

// Calls a function that returns nothing, a Status or a StatusOr, and turns an exception into an
// error. So a lack of memory costs one request, and not the process.
template <typename Function>
auto Guarded(const Function& function) -> std::conditional_t<std::is_void_v<decltype(function())>,
                                                             absl::Status, decltype(function())> {
  try {
    if constexpr (std::is_void_v<decltype(function())>) {
      function();
      return absl::OkStatus();
    } else {
      return function();
    }
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("the server ran out of memory for this graph");
  } catch (const std::exception& error) {
    return absl::InternalError(absl::StrCat("unexpected exception: ", error.what()));
  }
}

}  // namespace nforge::host

#endif  // NFORGE_HOST_POOL_GUARDED_H_
